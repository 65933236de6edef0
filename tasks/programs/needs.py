"""Which of a command's words name files, and how each of those must reach a point."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from sweepery.tasks.base.units import format_bytes
from sweepery.tasks.errors import InputError
from sweepery.tasks.programs.imports import module_files, sourced_relatively, with_imports, with_sourced
from sweepery.tasks.programs.launchers import is_system, launched
from sweepery.tasks.programs.placeholders import Field, Text
from sweepery.tasks.programs.sources import Source, is_inside, missing
from sweepery.tasks.programs.syntax import HOLE, Word

SHELL = re.compile(r"(ba|da|k|z|t?c)?sh")
INTERPRETER = re.compile(rf"({SHELL.pattern}|python|pypy|perl|ruby|node|julia|Rscript|lua|php|octave|tclsh)[\d.]*")

_SCRIPT_ENDINGS = (".py", ".sh", ".bash", ".r", ".jl", ".m", ".pl", ".rb", ".js", ".lua", ".awk", ".tcl", ".jar")
_OUTPUT_OPTION = re.compile(r"-o|of|-{0,2}(out|output|outfile|log|logfile|save|dest|results?)([-_](file|path|dir|to))?")
_LARGE_BYTES = 100 * 2**20


def located(path: str) -> Field:
    """The placeholder for wherever a worker finds the submitter's `path`. No parameter's placeholder has a slash."""
    return Field(path)


class Needs:
    """Sorts a command's files into those copied into the point's folder, the user's code, and installed programs."""

    def __init__(self, folder: str, inputs: dict[str, Source], templates: Collection[str], outputs: Collection[str]):
        self.folder = folder
        self.inputs = inputs  # by name in the point's folder
        self.named: dict[str, Source] = {}  # likewise, but only mentioned: the program may mean to write them
        self.code: dict[str, Source] = {}  # by path
        self.installed: dict[str, Source] = {}  # by path
        self.launched: dict[str, Source] = {}  # by path: installed programs that a launcher such as `nice` starts
        self.scripts: list[str] = []  # the paths of the code that the command names
        self.module_root = ""  # where `python -m` must look
        self.warnings: list[str] = []
        self._templates = set(templates)
        self._outputs = {os.path.normpath(output) for output in outputs}

    def resolve(self, words: Sequence[Word], *, shell: bool) -> list[tuple[Word, Text]]:
        """The words that must be replaced, each with its replacement."""
        replaced = []
        interpreter = previous = ""
        for position, word in enumerate(words):
            text = None
            if HOLE in word.text or (shell and word.expands):
                interpreter = "" if word.first or not word.text.startswith("-") else interpreter
            elif word.first:
                text = self._program(word.text, shell=shell, certain=position == 0)
            elif previous == "-m" and interpreter.startswith(("python", "pypy")):
                self._module(word.text)
            elif ">" not in word.after and not _OUTPUT_OPTION.fullmatch(previous):
                is_script = bool(interpreter) and previous in (interpreter, "-u") and not word.after
                text = self._argument(word.text, is_script=is_script, must_exist=is_script and not shell)
            if text:
                replaced.append((word, text))
            previous = os.path.basename(word.text)
            if INTERPRETER.fullmatch(previous):
                interpreter = previous
            elif word.first or not word.text.startswith("-") or word.text in ("-c", "-e"):
                interpreter = ""
        for path in launched(words):
            if path not in self.installed and os.access(path, os.R_OK):
                self.launched[path] = Source.read(path)
        return replaced

    def path(self, given: str) -> str:
        return os.path.normpath(os.path.join(self.folder, os.path.expanduser(given)))

    def _is_placed(self, given: str) -> bool:
        name = os.path.normpath(given)
        return name in self.inputs or name in self._templates

    def _program(self, given: str, *, shell: bool, certain: bool) -> Text | None:
        """Resolve a word that names a program.

        Only the first program is `certain` to exist already: an earlier step may build or load a later one.
        """
        if "/" not in given:
            if not (found := shutil.which(given)):
                if shell:
                    return None
                raise self.not_on_path(given)
            path = os.path.abspath(found)
            self._install(path)
            return None if shell else Text((located(path),))
        path = self.path(given)
        if self._is_placed(given):
            return self._argument(given, is_script=True, must_exist=False)
        if not os.path.isfile(path):
            if not certain:
                return None
            if os.path.isdir(path):
                raise InputError(f"{given} is a folder, not a program. Name the executable in it.")
            raise missing("program", given, self.folder)
        if not os.access(path, os.X_OK):
            if not certain:
                return None
            raise InputError(f"{given} is not executable. Run `chmod +x {given}`, or name its interpreter before it.")
        if is_system(path) or INTERPRETER.fullmatch(os.path.basename(path)):
            self._install(path)
            return Text((located(path),))
        text = self._code(path)
        source = self.code[self.scripts[-1]]
        if source.head.startswith(b"#!") and source.head.endswith(b"\r"):
            raise InputError(f"{given} has Windows line ends, so its #! line cannot work. Convert it with dos2unix.")
        if not (shell or source.compiled or source.head.startswith(b"#!")):
            raise InputError(f"{given} has no #! line. Add one such as #!/bin/sh, or name its interpreter before it.")
        return text

    def not_on_path(self, given: str) -> InputError:
        if os.path.isfile(self.path(given)):
            advice = f"To run the file in this folder, write ./{given}"
        elif re.match(r"\w+=", given):
            advice = f"To set a variable, write `env {given} ...`."
        elif " " in given:
            advice = "Give the whole command as one string, or each argument as an item of the list."
        else:
            advice = "Check its name, or give its path. A shell builtin needs --shell (shell=True)."
        return InputError(f"The program {given!r} is not on PATH. {advice}")

    def _install(self, path: str) -> None:
        if path not in self.installed and os.access(path, os.R_OK):
            self.installed[path] = Source.read(path)
        elif path not in self.installed:  # sites install licensed programs as execute-only
            self.installed[path] = Source(path, "", 0, True, b"", frozenset())

    def _argument(self, word: str, *, is_script: bool, must_exist: bool) -> Text | None:
        prefix, given = "", word
        if not os.path.exists(self.path(word)) and (option := re.match(r"([-\w.]+)=|@", word)):
            if _OUTPUT_OPTION.fullmatch(option[1] or ""):
                return None
            prefix, given = option[0], word[option.end() :]
        path, name = self.path(given), os.path.normpath(given)
        is_code = is_script or given.lower().endswith(_SCRIPT_ENDINGS)
        if self._is_placed(given):
            if name in self.inputs and name.endswith(".py"):
                self._place_imports(name)
            if is_code and name in self.inputs:
                self.scripts.append(self.inputs[name].path)
            return None
        if name in self._outputs or not given:
            return None
        if not os.path.isfile(path):
            same = [source for placed, source in self.inputs.items() if os.path.basename(placed) == name]
            if len(same) == 1:
                self.inputs[name] = same[0]
            elif must_exist and given.lower().endswith(_SCRIPT_ENDINGS):
                raise missing("script", given, self.folder)
            elif os.path.isdir(path) and is_inside(given) and not any(n.startswith(name + "/") for n in self.inputs):
                self.warnings.append(
                    f"Each point runs in a folder of its own, where {given} does not exist. If the program reads it, "
                    f"add --input {given} or give its absolute path."
                )
            return None
        if "/" in given and os.access(path, os.X_OK) and not is_system(path):
            with open(path, "rb") as file:
                is_code |= file.read(4).startswith((b"#!", b"\x7fELF"))
        if INTERPRETER.fullmatch(os.path.basename(path)) and is_code:
            self._install(path)
            return Text((prefix, located(path)))
        if is_code:
            return Text((prefix, *self._code(path).pieces))
        if os.path.isabs(os.path.expanduser(given)):
            return None
        return self._copy(prefix, given, path)

    def _copy(self, prefix: str, given: str, path: str) -> Text | None:
        """Have a file that the command names copied into the point's folder.

        A file that is read and one that is overwritten look alike in a command. A private copy suits both.
        """
        source = Source.read(path)
        if source.size > _LARGE_BYTES:
            self.warnings.append(
                f"Every point gets its own copy of {given} ({format_bytes(source.size)}). "
                "Give its absolute path to read it where it is."
            )
        if is_inside(given):
            self.named[os.path.normpath(given)] = source
            return None
        name = os.path.relpath(path, self.folder).replace("../", "_up/")
        self.named[name] = source
        return Text((prefix + name,))

    def _code(self, path: str) -> Text:
        source = Source.read(path)
        if not source.compiled:
            source = Source.read(path := os.path.realpath(path))
        self.code[path] = source
        self.scripts.append(path)
        if path.endswith(".py") or (source.head.startswith(b"#!") and b"python" in source.head):
            self._add_modules([Path(path)], Path(path).parent)
        elif path.endswith((".sh", ".bash")) or re.match(rb"#!.*sh\b", source.head):
            self._add_sourced(Path(path))
        return Text((located(path),))

    def _add_sourced(self, script: Path) -> None:
        files = with_sourced(script)
        self.code |= {str(file): Source.read(str(file)) for file in files[1:]}
        for file in files:
            for name in map(os.path.normpath, sourced_relatively(file)):
                path = self.path(name)
                if is_inside(name) and os.path.isfile(path) and not (name in self.named or self._is_placed(name)):
                    self.named[name] = Source.read(path)
                    files.append(Path(path))

    def _module(self, name: str) -> None:
        root = Path(self.folder)
        if re.fullmatch(r"[\w.]+", name) and (files := list(module_files(f"{name}.__main__", root))):
            self._add_modules(files, root)
            self.scripts.append(str(files[-1]))
            self.module_root = self.folder

    def _add_modules(self, files: list[Path], root: Path) -> None:
        for file in map(str, with_imports(files, root)):
            if file not in self.code:
                self.code[file] = Source.read(file)

    def _place_imports(self, name: str) -> None:
        script = Path(self.inputs[name].path)
        for file in with_imports([script], script.parent)[1:]:
            placed = os.path.normpath(os.path.join(os.path.dirname(name), os.path.relpath(file, script.parent)))
            if is_inside(placed) and not self._is_placed(placed):
                self.inputs[placed] = Source.read(str(file))
