"""Text with placeholders such as `{x}` and `{x:.3f}`, which leaves the braces of awk, JSON and `${VAR}` alone."""

import ast
import json
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from sweepery.tasks.errors import InputError
from sweepery.tasks.programs.errors import ProgramError

BUILT_IN = ("_seed", "_index", "_attempt", "_dir", "_checkpoint")

_FIELD = re.compile(r"\{([^\W\d]\w*(?:[.-]\w+)*)(?::([^\s{}\"']+))?\}")
_BRACES = re.compile(r"(?<!\$)\{((?:[^{}\n]|\{\w+\}){1,200})\}")
_AFTER_FORMULA = re.compile(r"=?(![rs])?(:( ?[^\s\"']*[defgEG%]|[<>^]?\d+))?$")  # as in an f-string
_SPEC = re.compile(r"(.?[<>=^])?[-+]?z?#?\d{0,4}[,_]?(\.\d{1,3})?[bdeEfFgGosxX%]?")


class Field(NamedTuple):
    name: str
    spec: str = ""

    def __str__(self) -> str:
        return f"{{{self.name}:{self.spec}}}" if self.spec else f"{{{self.name}}}"

    def fill(self, values: Mapping[str, Any]) -> str:
        if self.name not in values:
            raise ProgramError(f"This point has no value for the placeholder {self}.")
        value = values[self.name]
        try:
            if not self.spec:
                return as_text(value)
            if self.spec[-1] in "bdoxX" and isinstance(value, float) and value.is_integer():
                value = int(value)
            numeric = self.spec[-1] in "bdeEfFgGoxX%"
            return format(as_text(value) if isinstance(value, bool) and not numeric else value, self.spec)
        except (TypeError, ValueError) as error:
            raise ProgramError(f"{self} cannot be filled in with {value!r:.80}: {error}.") from None


@dataclass(frozen=True)
class Text:
    """Literal pieces and placeholders, in order."""

    pieces: tuple[str | Field, ...]

    @property
    def fields(self) -> list[Field]:
        return [piece for piece in self.pieces if isinstance(piece, Field)]

    def __str__(self) -> str:
        return "".join(map(str, self.pieces))

    def fill(self, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
        return "".join([piece if isinstance(piece, str) else escape(piece.fill(values)) for piece in self.pieces])


def as_text(value: Any) -> str:
    """A value as a program receives it. Raises TypeError for an object that has no form as text."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if value is None:
        return ""
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, default=_plain, ensure_ascii=False)
    return as_text(_plain(value))


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist") and type(plain := value.tolist()) is not type(value):
        return plain
    if isinstance(value, complex) or any("__str__" in vars(kind) for kind in type(value).__mro__[:-1]):
        return str(value)
    raise TypeError(f"a {type(value).__name__} has no form as text")


def parse(source: str, where: str) -> Text:
    """The placeholders in `source`. `where` names it in messages."""
    pieces: list[str | Field] = []
    done = 0
    for start, end, field in sorted(_edits(source), key=lambda edit: edit[0]):
        pieces.append(source[done:start])
        if field:
            if not _SPEC.fullmatch(field.spec):
                raise InputError(
                    f"{field} in {where} has a format that is not known. Write it like {{{field.name}:.3f}} or "
                    f"{{{field.name}:04d}}, or double the braces if they are meant for the program: {{{field}}}."
                )
            pieces.append(field)
        done = end
    pieces.append(source[done:])
    return Text(tuple(piece for piece in pieces if piece))


def formulas(source: str, names: Collection[str]) -> Iterator[str]:
    """What stands in single braces and computes with one of `names`, such as `{10*nx}`. It is never filled in."""
    for braces in _BRACES.finditer(source):
        start, end = braces.span()
        is_doubled = source[start - 1 : start] == "{" and source[end : end + 1] == "}"
        if is_doubled or _FIELD.fullmatch(braces[0]) or not any(name in braces[1] for name in names):
            continue
        inside = _FIELD.sub(r"\1", braces[1])
        tree = _expression(_AFTER_FORMULA.sub("", inside.strip()), names)
        is_formula = isinstance(tree, ast.BinOp | ast.UnaryOp | ast.Call | ast.Subscript | ast.IfExp)
        is_misspelt = isinstance(tree, ast.Name) and inside == braces[1]  # as `{ nx }` and `{nx!r}` are
        if tree and (is_formula or is_misspelt) and any(getattr(node, "id", "") == "_" for node in ast.walk(tree)):
            yield braces[0]


def _expression(text: str, names: Collection[str]) -> ast.expr | None:
    """The text parsed as an expression, with `_` for each of `names`: they may be `lambda` or `opt.lr`."""
    for name in sorted(names, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(name)}(?!\w)", "_", text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        return None


def _edits(source: str) -> Iterator[tuple[int, int, Field | None]]:
    """The spans that are placeholders, and those that are the spare half of a doubled brace.

    Braces count as doubled only when both ends are, so `{"a": {"b": {x}}}` and `{{1,2},{3,4}}` keep all of theirs.
    """
    opened: list[int] = []
    closing: dict[int, int] = {}
    unpaired: list[int] = []
    for brace in re.finditer(r"[{}]", source):
        if brace[0] == "{":
            opened.append(brace.start())
        elif opened:
            closing[opened.pop()] = brace.start()
        else:
            unpaired.append(brace.start())
    literal = -1
    for start, end in sorted(closing.items()):
        if start == literal:
            continue
        if closing.get(start + 1) == end - 1:
            literal = start + 1
            yield start, start + 1, None
            yield end, end + 1, None
        elif source[start - 1 : start] != "$" and (match := _FIELD.match(source, start)):
            yield start, end + 1, Field(match[1], match[2] or "")
    previous = -2
    for position in sorted(opened + unpaired):
        if position == previous + 1 and source[position] == source[previous]:
            yield position, position + 1, None
        else:
            previous = position
