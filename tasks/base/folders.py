"""The folders of points: outputs and checkpoints, and the links by which users find them.

    batches/ID/points/INDEX-TOKEN/   one attempt's folder; a losing copy has another, and cannot touch the winner's
    batches/ID/checkpoints/CODE/INDEX/
    results/NAME/INDEX               a link to the accepted attempt's folder, or else the latest one's
    results/NAME/table.parquet       a link to the collated table, while that is current

A worker that does not share the home sends a folder as the blob `INDEX-TOKEN.tar`.
"""

import contextlib
import os
import shutil
from collections.abc import Container, Iterable
from pathlib import Path

from sweepery.tasks.base.blobs import BlobSource
from sweepery.tasks.base.drafts import draft_beside
from sweepery.tasks.base.home import make_folder


def attempt_name(index: int, token: str) -> str:
    return f"{index}-{token}"


def archive_name(attempt: str) -> str:
    return f"{attempt}.tar"


def is_archive(blob: str) -> bool:
    return blob.endswith(".tar")


def attempt_path(batch_folder: str, attempt: str) -> str:
    return f"{batch_folder}/points/{attempt}"


def attempt_folder(batch_folder: Path, attempt: str) -> Path:
    return Path(attempt_path(str(batch_folder), attempt))


def checkpoint_path(checkpoints: str, code: str, index: int) -> str:
    return f"{checkpoints}/{code}/{index}"


def checkpoint_folder(checkpoints: Path, code: str, index: int) -> Path:
    return Path(checkpoint_path(str(checkpoints), code, index))


def results_folder(home: Path, owner: str, name: str) -> Path:
    return home / "results" / (name if owner == "default" else f"{name}@{owner}")


def make_in_batch(folder: str | Path) -> None:
    """Make `batches/ID/NAME`, but not the home."""
    make_folder(folder, 3)


def make_attempt(folder: str | Path) -> None:
    """Make `batches/ID/points/INDEX-TOKEN`, but not the home."""
    make_folder(folder, 4)


def make_checkpoint(folder: str, nearby: str) -> None:
    """A worker that is apart from the home may need a home of its own for it.

    `nearby` is a folder of the same worker's batches, which is missing too if the home was moved.
    """
    try:
        make_folder(folder, 5)
    except FileNotFoundError:
        if not os.path.isdir(nearby):
            raise
        os.makedirs(folder, 0o700, exist_ok=True)


def link(place: Path, target: Path, home: int | None = None) -> None:
    """Make or replace a relative link in one step. With `home`, a descriptor, both paths are relative to that."""
    make_folder(place.parent, 2, dir_fd=home)  # results/NAME
    draft = draft_beside(place)
    os.symlink(os.path.relpath("/" / target, "/" / place.parent), draft, dir_fd=home)
    os.replace(draft, place, src_dir_fd=home, dst_dir_fd=home)


def link_table(links: Path, table: Path) -> None:
    link(links / "table.parquet", table)


def unlink_table(links: Path, table: str) -> None:
    """Only if the link is still to this table: a worker may have made a newer."""
    with contextlib.suppress(OSError):
        if (place := links / "table.parquet").readlink().name == table:
            place.unlink()


def pack_folder(folder: Path, target: Path) -> None:
    import tarfile

    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tarfile.open(target, "w") as archive:
        archive.add(folder, ".")


def fetch_folder(batch_folder: Path, attempt: str, blobs: BlobSource) -> Path:
    """An attempt's folder on this machine."""
    folder = attempt_folder(batch_folder, attempt)
    if not folder.exists():
        import tarfile

        draft = draft_beside(folder)
        with tarfile.open(blobs.path(archive_name(attempt))) as archive:
            archive.extraction_filter = getattr(tarfile, "tar_filter", None)
            archive.extractall(draft)
        try:
            draft.rename(folder)
        except OSError:  # another reader was quicker
            shutil.rmtree(draft)
    return folder


def checkpoints(folder: Path, indices: Container[int]) -> list[Path]:
    return _of_points(folder.glob("*/*"), indices)


def outputs(batch_folder: Path, links: Path, indices: Container[int]) -> list[Path]:
    """The folders of these points' attempts, and the links to them."""
    return _of_points([*batch_folder.glob("points/*"), *links.glob("*")], indices)


def _of_points(places: Iterable[Path], indices: Container[int]) -> list[Path]:
    return [place for place in places if (index := place.name.partition("-")[0]).isdigit() and int(index) in indices]


def remove(places: Iterable[Path]) -> None:
    for place in places:
        if place.is_symlink():
            place.unlink(missing_ok=True)
        else:
            shutil.rmtree(place, ignore_errors=True)
