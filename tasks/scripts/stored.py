"""A script as it travels to workers, and how its interpreter is started."""

import json
import os
from dataclasses import dataclass

from sweepery.tasks.errors import InputError
from sweepery.tasks.scripts.m_function import MFunction

ENTRY = "sweepery_entry"  # a copy of a file, whose first line hands out a function that is local to it
_HERE = os.path.dirname(os.path.abspath(__file__))


@dataclass(frozen=True, kw_only=True)
class StoredScript:
    """Relative paths start from the working folder."""

    name: str
    file: str
    root: str  # the folder from which Octave finds it
    interpreter: tuple[str, ...]
    code: dict[str, bytes]
    in_place: dict[str, str]  # the digests of code that it reads by an absolute path
    data: tuple[str, ...]  # other files that it names, to read them
    preload: tuple[str, ...]
    doubtful: tuple[str, ...] | None  # see `plain.doubtful_names`
    function: MFunction | None  # None for R

    def __post_init__(self) -> None:
        if self.is_matlab and self.function and self.function.in_script:
            raise InputError(f"MATLAB cannot call a function in the script {self.file}. Give it a file of its own.")

    @property
    def is_r(self) -> bool:
        return self.function is None

    @property
    def is_matlab(self) -> bool:
        return not self.is_r and any(os.path.basename(word).lower().startswith("matlab") for word in self.interpreter)

    @property
    def argv(self) -> list[str]:
        if self.is_r:
            start = f"sys.source({json.dumps(f'{_HERE}/serve.R', ensure_ascii=False)},new.env(parent=baseenv()))"
            is_plain_r = any(os.path.basename(word) == "R" for word in self.interpreter)
            return [*self.interpreter, *(["--no-echo", "--no-restore"] if is_plain_r else []), "-e", start]
        start = "addpath('{}'); sweepery_serve".format(_HERE.replace("'", "''"))
        flags = ["-batch"] if self.is_matlab else ["--no-window-system", "--quiet", "--no-history", "--eval"]
        return [*self.interpreter, *flags, start]

    @property
    def is_sourced(self) -> bool:
        """Whether loading it runs its file."""
        return not self.function or self.function.in_script

    @property
    def is_local(self) -> bool:
        return bool(self.function and not (self.function.is_main or self.function.in_script))

    @property
    def called(self) -> str:
        """The name by which the interpreter finds the function, or the entry to it."""
        if self.is_sourced:
            return self.name
        packages = [part[1:] for part in os.path.relpath(self.file, self.root).split("/")[:-1]]
        return ".".join([*packages, ENTRY if self.is_local else os.path.basename(self.file)[:-2]])

    @property
    def placed(self) -> dict[str, bytes]:
        """The files that its mirror holds."""
        if not (self.function and self.is_local):
            return self.code
        line = f"function work = {ENTRY}(), work = @{self.name};{' end' if self.function.is_closed else ''}\n"
        return self.code | {
            os.path.join(os.path.dirname(self.file), f"{ENTRY}.m"): line.encode() + self.code[self.file]
        }
