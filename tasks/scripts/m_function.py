"""What an Octave or MATLAB function takes and gives, read from its file."""

import os
import re
from dataclasses import dataclass

from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.scripts.source_text import SourceText

_DEFINITION = re.compile(
    r"(?:^|[;,])[ \t]*function\b\s*(?:(?P<outputs>\[[^\]]*\]|\w+)\s*=\s*)?(?P<name>[\w.]+)[ \t]*"
    r"(?:\((?P<inputs>(?:[^()]|\([^()]*\))*)\))?",
    re.MULTILINE,
)
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")
_OPENING = r"(?<![\w.])(?:if|for|parfor|while|switch|try|unwind_protect|spmd|arguments(?=\s*\n))\b"
_CLOSING = r"(?<![\w.])end(?:if|for|parfor|while|switch|function|_try_catch|_unwind_protect|arguments)?\b"
_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class MFunction:
    inputs: tuple[str, ...]  # by position; "~" for one that it ignores
    optional: frozenset[str]
    defaults: dict[str, object]  # those that are plain values, in the function's first line
    takes_empty: frozenset[str]  # optional inputs for which [] means the default
    pairs: tuple[str, ...] | None  # the names that `varargin` takes, each before its value; None for any
    outputs: tuple[str, ...]
    is_main: bool  # the file's name calls it
    in_script: bool  # the file is a script that defines it
    is_closed: bool  # the file's functions finish with `end`

    @staticmethod
    def find(text: SourceText, path: str, name: str) -> "MFunction":
        found = list(_DEFINITION.finditer(text.code))
        names = defined_names(text)
        stem = os.path.basename(path).removesuffix(".m")
        in_script = not found or bool(text.code[: found[0].start()].strip())
        if name not in names and (in_script or name != stem):
            defined = (
                f"It defines: {', '.join(names)}." if names else "Begin it with a line such as `function y = f(a)`."
            )
            raise InputError(f"{os.path.relpath(path)} has no function {name!r}.{suggest(name, names)} {defined}")
        at = names.index(name) if name in names else 0
        body = text.spelled(text.code[found[at].end() : found[at + 1].start() if at + 1 < len(found) else None])
        declared = [each.partition("=") for each in _flattened(found[at]["inputs"] or "").split(",") if each.strip()]
        inputs = [each.strip() for each, _, _ in declared]
        written = {each.strip(): text.spelled(value.strip()) for each, equals, value in declared if equals}
        pairs: tuple[str, ...] | None = ()
        if inputs[-1:] == ["varargin"]:
            inputs.pop()
            pairs = tuple(re.findall(r"\badd(?:Parameter|ParamValue)\s*\((?:\s*\w+\s*,)?\s*'(\w+)'", body)) or None
        optional = {*written, *inputs[_required(body, len(inputs)) :]}
        optional |= {each for each in inputs if re.search(rf"\b(exist|isvariable)\s*\(\s*'{each}'", body)}
        if block := re.match(r"\s*arguments\b(.*?)^\s*end", body, re.DOTALL | re.MULTILINE):
            optional |= set(re.findall(r"^\s*(\w+)[^=\n.]*=", block[1], re.MULTILINE))
        outputs = re.findall(r"\w+", found[at]["outputs"] or "")
        flat = _flattened(text.code)
        return MFunction(
            inputs=tuple(inputs),
            optional=frozenset(optional),
            defaults={each: value for each in written if (value := _literal(written[each])) is not None},
            takes_empty=frozenset(each for each in optional if re.search(rf"\bisempty\s*\(\s*{each}\s*\)", body)),
            pairs=pairs,
            outputs=tuple(each for each in outputs if each != "varargout") or tuple(outputs),
            is_main=not in_script and at == 0 and stem.isidentifier() and stem.isascii(),
            in_script=in_script,
            is_closed=len(re.findall(_CLOSING, flat)) > len(re.findall(_OPENING, flat)),
        )

    def arguments(self, params: dict[str, object], label: str) -> list[tuple[str, object]]:
        """Each argument's name and value, in order. Raises InputError if one that is left out cannot be."""
        pairs = [name for name in params if name not in self.inputs]
        given = [at for at, name in enumerate(self.inputs) if name in params]
        count = len(self.inputs) if pairs else max(given, default=-1) + 1
        for name in self.inputs[:count]:
            if name not in params and name not in {"~", *self.defaults, *self.takes_empty}:
                later = pairs[0] if pairs else self.inputs[count - 1]
                raise InputError(f"{label} takes {name} before {later}, so {name} cannot be left out. Give it a value.")
        listed = [(name, params.get(name, self.defaults.get(name))) for name in self.inputs[:count]]
        return listed + [(name, each) for name in pairs for each in (name, params[name])]


def defined_names(text: SourceText) -> list[str]:
    return [each["name"] for each in _DEFINITION.finditer(text.code)]


def _flattened(code: str) -> str:
    """With a question mark for all that is in brackets."""
    count = 1
    while count:
        code, count = _BRACKETS.subn("?", code)
    return code


def _required(body: str, count: int) -> int:
    """How many inputs it needs, judging by what it asks about `nargin`."""
    if checked := re.search(r"\bnarginchk\s*\(\s*(\d+)", body):
        return int(checked[1])
    least = count
    for test in re.finditer(r"\bnargin\b(?:\s*\(\s*\))?\s*(?:(<=|>=|==|[!~]=|<|>)\s*(\d+))?(.*\s*\w*)", body):
        if not re.search(r"\b(print_usage|error)\b", test[3]):
            is_fewer = test[1] in ("<", ">=") or (test[1] == "==" and int(test[2]) == count)
            least = min(least, int(test[2]) - is_fewer if test[1] else 0)
    return max(least, 0)


def _literal(written: str) -> object:
    if re.fullmatch(_NUMBER, written):
        return int(written) if re.fullmatch(r"-?\d{1,15}", written) else float(written)
    if re.fullmatch(r"'[^'\\\"]*'", written):
        return written[1:-1]
    return {"true": True, "false": False}.get(written)
