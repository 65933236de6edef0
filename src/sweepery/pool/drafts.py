"""A draft: the form's fields as they are typed. Reviewing one says what it would submit, and stores nothing."""

import json
import re
from dataclasses import dataclass
from typing import Literal

from sweepery.pool import mistypes, orders
from sweepery.pool.account import Account, check_files
from sweepery.pool.orders import MAX_NAMES, Order
from sweepery.pool.refusals import LimitError
from sweepery.pool.wording import reworded
from sweepery.tasks.base.units import plural
from sweepery.tasks.errors import InputError
from sweepery.tasks.inputs.values import plain_digits, shown
from sweepery.tasks.submitting.preview import Parameter, Preview, parameter_of

Kind = Literal["values", "warning", "mistake", "missing"]

_WHOLE = ""  # in place of a field
_LEAST = {"repeat": 1, "seed": 0, "sample": 1}
_FIELDS = ("name", "if_changed", "others", *_LEAST)  # and `NAME=` for each parameter
_TYPES = {"int": "integer", "str": "text", "bool": "boolean", "NoneType": "None", "File": "file", "dict": "object"}
_LINE = re.compile(r"([^\W\d][\w.-]*)\s*=\s*(.+)")


@dataclass(frozen=True)
class Remark:
    field: str
    kind: Kind
    text: str


@dataclass(frozen=True)
class Review:
    remarks: list[Remark]
    order: str | None = None  # to submit as it is. None if there is a mistake, or nothing to run.
    question: str | None = None  # to ask first
    outcome: str | None = None  # to say once it is submitted


def review(account: Account, body: bytes) -> Review:
    given = orders.parse(body)
    task, fields = given.get("task"), given.get("fields")
    if type(task) is not str or type(fields) is not dict or any(type(each) is not str for each in fields.values()):
        raise InputError('A draft is {"task": NAME, "fields": {FIELD: TEXT}}.')
    if strays := [each for each in fields if each not in _FIELDS and not each.endswith("=")]:
        raise InputError(f"The form has no field {shown(strays[0])}.")
    return _Draft(account, task, {field: text.strip() for field, text in fields.items() if text.strip()}).review()


class _Draft:
    def __init__(self, account: Account, task: str, fields: dict[str, str]) -> None:
        self._account, self._task, self._fields = account, account.task(task), fields
        self._remarks: list[Remark] = []
        self._texts = {field[:-1]: text for field, text in fields.items() if field.endswith("=")}  # by parameter
        self._read: dict[str, tuple[int, Parameter]] = {}  # by parameter: how many values it has, and which

    def review(self) -> Review:
        self._add_others()
        sample, body = self._number("sample"), self._body()
        order = Order(body.encode(), self._account.sandbox)
        try:
            order.options(self._task.spec.options)
        except InputError as error:
            self._remark("name", "mistake", reworded(str(error)))
        drawn = self._read_parameters(order)
        if sample and not drawn and self._is_right():
            advice = "Give a parameter a distribution, such as uniform(0,1), or leave this empty."
            self._remark("sample", "mistake", f"There is nothing to draw from. {advice}")
        found = self._preview(order) if self._is_right() else None
        # What is drawn depends on the other fields, so only the whole tells.
        whole = {each.name: each for each in found.parameters} if found else {}
        values = [
            Remark(self._field_of(name), "values", self._described(count, whole[name] if name in drawn else parameter))
            for name, (count, parameter) in self._read.items()
            if found or name not in drawn
        ]
        self._remarks[:0] = values
        return self._conclusion(found, body) if found else Review(self._remarks)

    def _remark(self, field: str, kind: Kind, text: str) -> None:
        if (remark := Remark(field, kind, text)) not in self._remarks:
            self._remarks.append(remark)

    def _is_right(self) -> bool:
        return not any(each.kind in ("mistake", "missing") for each in self._remarks)

    def _field_of(self, name: str) -> str:
        return f"{name}=" if f"{name}=" in self._fields else "others"

    def _add_others(self) -> None:
        lines = [line.strip() for line in self._fields.get("others", "").splitlines() if line.strip()]
        if len(lines) + len(self._texts) > MAX_NAMES:
            raise LimitError(f"A submission may have up to {MAX_NAMES} parameters.")
        for line in lines:
            if not (found := _LINE.fullmatch(line)):
                self._remark("others", "mistake", f"{shown(line)} is not NAME=VALUES. Write it like lr=0.1,0.01.")
            elif found[1] in self._texts:
                self._remark("others", "mistake", f"{found[1]} is given twice. List all its values in one place.")
            else:
                self._texts[found[1]] = found[2]

    def _number(self, field: str) -> int | None:
        if field not in self._fields:
            return None
        text, least = plain_digits(self._fields[field]), _LEAST[field]
        if re.fullmatch("[0-9]{1,19}", text) and least <= int(text) < 2**63:
            return int(text)
        advice = f"Write a whole number of {least} or more, in up to 18 digits, or leave this empty."
        self._remark(field, "mistake", advice)
        return None

    def _body(self) -> str:
        options = {field: self._fields.get(field) for field in ("name", "if_changed")}
        return json.dumps(
            {
                "task": self._task.name,
                "values": [f"{name}={text}" for name, text in self._texts.items()],
                "sample": self._number("sample"),
                "options": options | {field: self._number(field) for field in ("repeat", "seed")},
            }
        )

    def _read_parameters(self, order: Order) -> set[str]:
        """Each alone, so that one mistake hides no other. Returns those that are drawn from a distribution."""
        task, files, drawn = self._task, self._account.sandbox.sizes(), set()
        for name in task.lacking(self._texts):
            self._remark(f"{name}=", "missing", "This needs a value.")
        for name, text in self._texts.items():
            field, mistake = self._field_of(name), mistypes.stray_comma(task, name, text)
            try:
                space = order.part(name, text)
                if order.is_drawn(text):
                    drawn.add(name)
                self._read[name] = space.size, parameter_of(space, name)
                check_files(task, space, task.spec.options)
                mistake = mistake or mistypes.mistake(task, name, space.typed)
            except InputError as error:
                mistake = mistake or reworded(str(error))
            about = f"{name}: " if field == "others" else ""
            if mistake:
                self._remark(field, "mistake", about + mistake)
            for warning in () if mistake else mistypes.warnings(task, name, text, space.typed, files):
                self._remark(field, "warning", about + warning)
        return drawn

    def _described(self, count: int, parameter: Parameter) -> str:
        """`3 values (float): 0.1, 0.2, 0.3`"""
        about = f"{parameter.name}: " if self._field_of(parameter.name) == "others" else ""
        types = ", ".join(_TYPES.get(each, each) for each in parameter.types)
        values = ", ".join([*parameter.values, *(["...", parameter.last] if parameter.last else [])])
        return f"{about}{plural(count, 'value')} ({types}): {values}"

    def _preview(self, order: Order) -> Preview | None:
        try:
            return self._account.preview(order)
        except InputError as error:
            message = reworded(str(error))
            self._remark("name" if "another name" in message else _WHOLE, "mistake", message)
            return None

    def _conclusion(self, found: Preview, body: str) -> Review:
        name, counts = found.name, _counts(found)
        shape = "" if found.shape.replace(",", "").isdigit() else f"{found.shape.replace('_repeat', 'repeat')} = "
        if found.refusal:
            self._remark(
                "if_changed",
                "mistake",
                f"Points of {name} were finished with another version of the task, or another seed. Choose here "
                "what becomes of them, or give the batch another name.",
            )
            return Review(self._remarks)
        self._remark(_WHOLE, "values", f"{shape}{plural(found.points, 'point')}: {counts}.")
        if found.earlier is None:
            return Review(self._remarks, body, outcome=f"Submitted {plural(found.points, 'point')} to {name}.")
        known = f"You have a batch {name} already, with {plural(found.earlier, 'point')}."
        if found.counts.reused == found.points:
            advice = "To compute them anew, give another name."
            self._remark("name", "warning", f"{known} All these points are done in it, so none would run. {advice}")
            return Review(self._remarks)
        self._remark("name", "warning", f"{known} These would join its table. To keep them apart, give another name.")
        for warning in found.warnings:
            self._remark(_WHOLE, "warning", reworded(warning))
        question = f"{known} Add to it, so that they share one table?\n\nOf these points: {counts}."
        return Review(self._remarks, body, question, f"Added to {name}: {counts}.")


def _counts(found: Preview) -> str:
    counts = found.counts
    others = {
        "done already": counts.reused,
        "to compute again": counts.stale + counts.to_parse,
        "to retry": counts.to_retry,
        "submitted already": counts.unfinished,
    }
    return ", ".join([f"{counts.new:,} new", *(f"{count:,} {what}" for what, count in others.items() if count)])
