"""Which of the user's files a script can reach, found by reading it. In doubt, a file counts."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator

from sweepery.tasks.scripts.source_text import QUOTED, SourceText, read_bytes

R_ENDINGS, M_ENDINGS = (".R", ".r"), (".m",)
_COMPILED_M = (".oct", ".mex", ".mexa64", ".p")
_OTHER_CODE = (".c", ".cpp", ".f", ".f90", ".so", ".stan", ".bug", ".jags", ".mod", ".py", ".sh")
_WRITERS = r"save\w*|\w*write[\w.]*|sink|pdf|png|ggsave"
_READERS = r"\w*read[\w.]*|load\w*|import\w*|scan|dget|fopen|from[A-Z]\w*"
_NAME = re.compile(r"[A-Za-z_]\w*")


class Reach:
    """Paths are absolute. Relative ones in the code start from the working folder, or from the file's own."""

    def __init__(self, path: str, root: str, *, is_r: bool) -> None:
        self.texts: dict[str, SourceText] = {}
        self.other_code: dict[str, bytes] = {}
        self.data: set[str] = set()  # other files that it names, and is not seen to write
        self.names: set[str] = set()  # of functions that it may call, or in R of packages
        self._absolute: set[str] = set()
        self._is_r, self._here = is_r, os.getcwd()
        self._endings = R_ENDINGS if is_r else M_ENDINGS
        self._folders = {self._here, root}  # where code is looked for
        self._computes_names = False
        startup = [".Rprofile"] if is_r else [".octaverc", "startup.m"]
        waiting = {path, *(os.path.abspath(name) for name in startup if os.path.isfile(name))}
        while waiting:
            found = {each for file in sorted(waiting) for each in self._read(file)}
            waiting = (found | set(self._called())) - self.texts.keys() - self.other_code.keys()

    @property
    def in_place(self) -> list[str]:
        """The code that an absolute path leads to, so that it is read where it is and not from its stored copy."""
        code = [*self.texts, *self.other_code]
        return [path for path in code if any(f"{path}/".startswith(f"{each}/") for each in self._absolute)]

    def _read(self, path: str) -> Iterator[str]:
        if path.endswith(_COMPILED_M + _OTHER_CODE):
            self.other_code[path] = read_bytes(path)
            return
        text = self.texts[path] = SourceText.read(path, is_r=self._is_r)
        bases = {self._here, os.path.dirname(path)}
        self._folders |= set(self._paths(text, text.calls("setwd|cd|chdir"), bases, os.path.isdir))
        if self._is_r:
            yield from self._read_r(text, bases)
        else:
            self._read_m(text, bases)
        pieces = [*text.calls(r"fullfile|file\.path|here|paste0"), *(f"\0{at}\0" for at in range(len(text.texts)))]
        named = set(self._paths(text, pieces, bases | self._folders, os.path.isfile))
        if not self._is_r:  # as in `load data.mat`
            words = re.findall(r"(?<= )[\w./-]*\w\.\w+", text.code)
            words += [f"{word}.mat" for word in re.findall(r"\bload[ (]+'?([\w./-]+)", text.spelled(text.code))]
            named.update(filter(os.path.isfile, map(os.path.abspath, words)))
        code = {each for each in named if each.endswith(self._endings + _OTHER_CODE)}
        opened = [call for call in text.calls("fopen|file") if re.search(r"'[wa][bt+]*'", text.spelled(call))]
        calls = text.calls(_WRITERS if self._is_r else f"{_WRITERS}|print")
        calls += [found for call in text.calls("cat") for found in re.findall(r"\bfile\s*=(.*)", call, re.DOTALL)]
        reading = text.calls(_READERS)
        writing = [*(_without(call, reading) for call in calls), *opened]
        written = set(self._paths(text, writing, bases, os.path.isfile))
        written |= _in_named_folders(text, text.texts_in(" ".join(writing)), bases)
        named |= _in_named_folders(text, text.texts_in(" ".join(reading)), bases)
        self.data |= {each for each in named - written if not each.endswith(self._endings + _OTHER_CODE)}
        yield from code

    def _paths(
        self, text: SourceText, pieces: Iterable[str], bases: set[str], exists: Callable[[str], bool]
    ) -> Iterator[str]:
        """What the texts in each piece of code name, alone or joined."""
        for piece in pieces:
            texts = [each for each in text.texts_in(piece) if 0 < len(each) < 1024 and each not in ("/", "\\")]
            joined = "/".join([*texts[:1], *(each.strip("/") for each in texts[1:])])
            for name in {*texts, joined} - {""}:
                given = os.path.expanduser(name)
                if os.path.isabs(given) and exists(given):
                    self._absolute.add(os.path.normpath(given))
                    yield os.path.normpath(given)
                # A text such as '/lib' may be the end of a path, also if the system has such a folder.
                yield from filter(exists, (os.path.normpath(f"{base}/{given}") for base in bases))

    def _read_r(self, text: SourceText, bases: set[str]) -> Iterator[str]:
        self.names.update(re.findall(r"([\w.]+):::?", text.code))
        self.names.update(re.findall(r"\b(?:library|require)\(\s*'?([\w.]+)'?\s*\)", text.spelled(text.code)))
        loaders = r"source|sys\.source|load_all|sourceDirectory"
        calls = text.calls(loaders)
        yield from self._paths(text, calls, bases, os.path.isfile)
        is_passed = re.search(r",\s*(FUN\s*=\s*)?source\s*[,)]", text.code)
        if is_passed or not all(
            any(self._paths(text, [call], bases | self._folders, os.path.isfile)) for call in calls
        ):
            listings = [*calls, *text.calls(r"list\.files|dir|file\.path"), *_assignments(text)]
            folders = set(self._paths(text, listings, bases, os.path.isdir))
            for name in text.texts_in(" ".join([*calls, *text.calls(r"Sys\.glob")])):
                folders |= {os.path.join(base, os.path.dirname(name)) for base in bases if "/" in name.strip("/")}
            files = [file for folder in folders for file in _files(folder, deep="recursive" in text.code)]
            yield from files or (file for base in bases for file in _files(base, deep=False))

    def _read_m(self, text: SourceText, bases: set[str]) -> None:
        self.names.update(_NAME.findall(" ".join([text.code, *text.texts])))
        for call in text.calls("feval|str2func|eval|evalc|run|source"):
            first = call.partition(",")[0].strip()
            is_handle = re.search(rf"\b{re.escape(first)}\s*=\s*@", text.code)
            self._computes_names |= not (QUOTED.fullmatch(first) or first.startswith("@") or is_handle)
        calls = text.calls("addpath")
        for words in re.findall(r"(?:^|[;,])\s*addpath +([^(\s=][^;,\n]*)", text.code, re.MULTILINE):
            for path in (os.path.join(base, os.path.expanduser(word)) for base in bases for word in words.split()):
                if os.path.isdir(path):
                    self._folders.add(os.path.normpath(path))
                    self._absolute.update(word for word in words.split() if word == path)
            calls += [words] if QUOTED.search(words) else []
        if len(text.calls("fileparts")) > 1:
            bases = bases | {os.path.dirname(base) for base in bases}
        for call in calls:
            named = set(self._paths(text, [call], bases, os.path.isdir))
            if not named or not QUOTED.fullmatch(call):  # a variable may hold the folder, or its start
                starts = set(self._paths(text, _assignments(text), bases, os.path.isdir))
                named |= set(self._paths(text, [call], starts, os.path.isdir))
                named = named or starts | bases
            self._folders |= named
            if "genpath" in text.code:
                self._folders.update(folder for top in named for folder in _below(top))

    def _called(self) -> Iterator[str]:
        """The function files of the names seen so far, wherever Octave might look."""
        if self._is_r:
            return
        folders = list(self._folders | {os.path.dirname(path) for path in self.texts})
        for folder in folders:
            for entry in _entries(folder):
                stem, ending = os.path.splitext(entry.name.lstrip("+@"))
                is_named = self._computes_names or stem in self.names
                if not entry.is_dir():
                    is_method = os.path.basename(folder).startswith("@")
                    if ending in M_ENDINGS + _COMPILED_M and (is_named or is_method):
                        yield entry.path
                elif entry.name == "private" or (entry.name[0] in "+@" and is_named):
                    folders.append(entry.path)


def _without(call: str, inner_calls: list[str]) -> str:
    """In `write.csv(read.csv("a"), "b")`, only one file is written."""
    for inner in inner_calls:
        call = call.replace(inner, "") if QUOTED.search(inner) else call
    return call


def _in_named_folders(text: SourceText, names: list[str], bases: set[str]) -> set[str]:
    """The files of these names in any folder that the code names, as in `file.path(folder, "a.csv")`."""
    starts = {os.path.join(base, each) for base in bases for each in text.texts if each.strip("/")}
    paths = (f"{folder}/{name}" for folder in filter(os.path.isdir, starts) for name in set(names))
    return {os.path.normpath(path) for path in paths if os.path.isfile(path)}


def _assignments(text: SourceText) -> list[str]:
    return re.findall(r"(?:=|<-)([^;\n]*\0[^;\n]*)", text.code)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return [entry for entry in os.scandir(folder) if not entry.name.startswith(".")]
    except OSError:
        return []


def _below(top: str) -> Iterator[str]:
    for folder, folders, _ in os.walk(top):
        folders[:] = [name for name in folders if name[0] not in ".+@" and name != "private"]
        yield folder


def _files(folder: str, *, deep: bool) -> Iterator[str]:
    for name in glob.iglob("**" if deep else "*", root_dir=folder, recursive=True):
        if name.endswith(R_ENDINGS):
            yield os.path.normpath(os.path.join(folder, name))
