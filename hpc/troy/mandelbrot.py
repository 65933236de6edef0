"""The Mandelbrot planner: the example of how an application description becomes a workload."""

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sweepery.hpc.troy.documents import count, number, table, text
from sweepery.tasks.errors import InputError, SweeperyError

REQUIRED_KEYS = ("app_id", "min", "max", "res", "iter", "output")
STRIP = "strip.npy"
MAX_SIDE = 2**14


@dataclass(frozen=True)
class Picture:
    left: float
    bottom: float
    right: float
    top: float
    width: int
    height: int
    iterations: int

    @classmethod
    def of(cls, application: Mapping[str, Any]) -> "Picture":
        for key in ("min", "max", "res"):
            if not isinstance(application[key], list) or len(application[key]) != 2:
                raise InputError(f"{key} must be a list of two numbers, for x and y, not {application[key]!r}.")
        left, bottom, right, top = (number(each, key) for key in ("min", "max") for each in application[key])
        if not (left < right and bottom < top):
            raise InputError(f"min {application['min']} must be below max {application['max']} in both x and y.")
        width, height = (count(each, "res", MAX_SIDE) for each in application["res"])
        return cls(left, bottom, right, top, width, height, count(application["iter"], "iter", 2**31 - 1))


def plan(application: dict[str, object]) -> dict[str, object]:
    """`concurrency` workers, each drawing every n-th row so that they end together, and then the picture."""
    found = table(application, (*REQUIRED_KEYS, "concurrency"), "a Mandelbrot application", required=REQUIRED_KEYS)
    picture = Picture.of(found)
    output = Path(text(found["output"], "output")).expanduser().absolute()
    if output.suffix.lower() != ".png":
        raise InputError(f"output {found['output']!r} cannot be honoured: the picture is a PNG. End its name in .png.")
    if output.is_dir() or not os.access(output.parent, os.W_OK):
        raise InputError(f"output {output} cannot be written. Check that its folder exists and is yours.")
    workers = {
        "id": "workers",
        "type": ["task", "concurrent"],
        "card": count(found.get("concurrency", 1), "concurrency", picture.height),
        "exe": "mb_worker",
        "args": [f"--app_id={text(found['app_id'], 'app_id')}"],
        "conditions": "mem:1024" if picture.width * picture.height <= 2**26 else "mem:2048",
    }
    return {
        "type": "application_instance",
        "name": "mandelbrot",
        "generated_by": __name__,
        "components": [workers],
        "relations": [],
        "finish": functools.partial(join, picture, output),
    }


def join(picture: Picture, output: Path, folders: Mapping[str, Path]) -> str:
    import numpy as np
    from matplotlib.image import imsave

    strips = [folder / STRIP for folder in folders.values() if (folder / STRIP).exists()]
    parts = [np.load(strip) for strip in strips]
    if sum(map(len, parts)) != picture.height:
        raise SweeperyError(
            f"{output} was not written: the units left {sum(map(len, parts))} of its {picture.height} rows in {STRIP} "
            "files. They must be one component, running Sweepery's mb_worker and not another on PATH."
        )
    steps = np.empty((picture.height, picture.width), dtype=np.int32)
    for first, part in enumerate(parts):
        steps[first :: len(parts)] = part
    imsave(output, np.log1p(steps), cmap="magma")
    return f"Wrote {output}"
