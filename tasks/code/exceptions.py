"""Carrying an exception to another process as it was.

`pickle` calls an exception's class with its `args`, which is wrong for most classes that have a constructor, and it
drops slots and causes. So an exception is stored as its parts, and put together again without its constructor. Each
part is a pickle of its own, so that one which cannot travel does not cost the rest.
"""

import contextlib
import copyreg
import io
import pickle
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, MemberDescriptorType
from typing import Any, NamedTuple

from sweepery.tasks.base import names
from sweepery.tasks.code.pickling import Pickler
from sweepery.tasks.stand_ins import Opaque, preview

_BUDGET_BYTES, _SMALL_BYTES = 64_000, 256  # a small value is kept even when the budget is spent
_MOST_EXCEPTIONS = 100

_Part = tuple[bytes | None, str]  # a value's pickle, if it has one that fits, and its preview
Loading = Callable[[Callable[[], Any]], Any]  # calls a function that unpickles, where the user's modules can be found


class _Record(NamedTuple):
    """One exception, stored as a plain tuple. It names others by their numbers in the list of records."""

    kind: _Part
    reduced: _Part | None  # what its own `__reduce__` gives, if it has one
    args: list[_Part]
    attributes: dict[str, _Part]
    group: tuple[str, list[int | None]] | None  # a group's message and members; None for one past the limit
    cause: int | None
    context: int | None
    suppress_context: bool


def pack(error: BaseException) -> bytes | None:
    """`error`, and the exceptions that it holds. None if even its outline is too large."""
    packer = _Packer()
    packer.number(error)
    records = [tuple(packer.record(each)) for each in packer.errors]  # the list grows meanwhile
    data = pickle.dumps(records, protocol=5)
    return data if len(data) <= 2 * _BUDGET_BYTES else None


def unpack(data: bytes, loading: Loading) -> BaseException | None:
    """None if its class cannot be loaded here. A value that could not travel is an `Opaque`."""
    try:
        stored = loading(lambda: names.loads(data))
        if isinstance(stored, BaseException):  # format 1 has the exception's own pickle
            return stored
        return _Unpacker([_Record(*each) for each in stored], loading).error(0)
    except Exception:
        return None


def add_note(error: BaseException, note: str) -> None:
    """As `error.add_note`, which a frozen dataclass would refuse."""
    notes = vars(error).get("__notes__")
    vars(error)["__notes__"] = [*notes, note] if isinstance(notes, list) else [note]


def add_first_cause(error: BaseException, cause: BaseException) -> None:
    """Put `cause` at the far end of the chain of `error`'s own causes."""
    seen = {id(error)}
    while error.__cause__ is not None and id(error.__cause__) not in seen:
        error = error.__cause__
        seen.add(id(error))
    _assign(error, "__cause__", cause)


def _assign(error: BaseException, name: str, value: Any) -> None:
    """Set one of `BaseException`'s own fields, even if the class is frozen."""
    vars(BaseException)[name].__set__(error, value)


def _slots(kind: type) -> dict[str, MemberDescriptorType]:
    """The fields outside `__dict__`: a class's `__slots__`, and those of built-in exceptions, such as `errno`."""
    found = {name: each for base in kind.__mro__[::-1] for name, each in vars(base).items()}
    slots = {name: each for name, each in found.items() if isinstance(each, MemberDescriptorType)}
    skipped = {"__suppress_context__", "__weakref__"}
    if issubclass(kind, BaseExceptionGroup):
        skipped |= {"message", "exceptions"}
    if issubclass(kind, AttributeError):
        skipped.add("obj")  # whatever lacked the attribute, which may be a whole model
    return {name: each for name, each in slots.items() if name not in skipped}


def _attributes(error: BaseException) -> Iterator[tuple[str, Any]]:
    yield from vars(error).items()
    for name, slot in _slots(type(error)).items():
        with contextlib.suppress(AttributeError):  # it was never set
            value = slot.__get__(error)
            if value is not None or slot.__objclass__.__module__ != "builtins":  # these show None when not set
                yield name, value


def _reduces_itself(kind: type) -> bool:
    owners = [base for base in kind.__mro__ if {"__reduce__", "__reduce_ex__"} & vars(base).keys()]
    return owners[0].__module__ != "builtins" or kind in copyreg.dispatch_table


class _Bounded(io.BytesIO):
    """Stops the pickling of a large value early."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._room:
            raise OverflowError
        return super().write(data)


class _Packer:
    def __init__(self) -> None:
        self.errors: list[BaseException] = []
        self._numbers: dict[int, int] = {}
        self._kinds: dict[type, _Part] = {}
        self._room = _BUDGET_BYTES

    def number(self, error: object) -> int | None:
        """An exception's place in the list, which it joins if there is room."""
        if not isinstance(error, BaseException):
            return None
        if id(error) not in self._numbers and len(self.errors) < _MOST_EXCEPTIONS:
            self._numbers[id(error)] = len(self.errors)
            self.errors.append(error)
        return self._numbers.get(id(error))

    def record(self, error: BaseException) -> _Record:
        if (kind := self._kinds.get(type(error))) is None:
            kind = self._kinds[type(error)] = self._part(type(error))
        args = [self._part(each) for each in error.args]
        attributes = {name: self._part(value) for name, value in _attributes(error)}
        reduced = self._part(error, whole=error) if _reduces_itself(type(error)) else None
        group = None
        if isinstance(error, BaseExceptionGroup):
            group = error.message, [self.number(each) for each in error.exceptions[: _MOST_EXCEPTIONS + 1]]
        cause, context = self.number(error.__cause__), self.number(error.__context__)
        return _Record(kind, reduced, args, attributes, group, cause, context, error.__suppress_context__)

    def _part(self, value: object, whole: BaseException | None = None) -> _Part:
        """Exceptions in `value` are stored as their numbers, apart from `whole`."""
        text = preview(value)
        file = _Bounded(max(self._room, _SMALL_BYTES))
        pickler = _Pickler(file, lambda each: None if each is whole else self.number(each))
        try:
            pickler.dump(value)
            data = file.getvalue()
        except Exception:
            data = None
        self._room -= len(text) + len(data or b"")
        return data, text


class _Pickler(Pickler):
    def __init__(self, file: io.BytesIO, number: Callable[[object], int | None]) -> None:
        self._number = number
        super().__init__(file, 5)

    def persistent_id(self, value: object) -> int | None:
        return self._number(value)


class _Unpickler(names.Unpickler):
    def __init__(self, data: bytes, error: Callable[[int], BaseException]) -> None:
        super().__init__(io.BytesIO(data))
        self._error = error

    def persistent_load(self, number: int) -> BaseException:
        return self._error(number)


class _Unpacker:
    def __init__(self, records: list[_Record], loading: Loading) -> None:
        self._records, self._loading = records, loading
        self._made: dict[int, BaseException] = {}

    def error(self, number: int) -> BaseException:
        if number in self._made:
            return self._made[number]
        record = self._records[number]
        kind = self._value(record.kind)
        reduced = self._value(record.reduced) if record.reduced else None
        error = self._made[number] = reduced if isinstance(reduced, BaseException) else self._blank(kind, record)
        if type(error) is kind:  # else its `__reduce__` chose another class to stand for it
            self._fill(error, record)
        _assign(error, "__cause__", self._linked(record.cause))
        _assign(error, "__context__", self._linked(record.context))
        _assign(error, "__suppress_context__", record.suppress_context)
        return error

    def _blank(self, kind: Any, record: _Record) -> BaseException:
        """An instance that none of the user's code has touched."""
        base = kind
        while not isinstance(vars(base).get("__new__"), BuiltinFunctionType):
            base = base.__base__
        arguments: tuple[Any, ...] = ()
        if record.group:
            message, members = record.group
            arguments = message, [self._linked(each) for each in members if each is not None]
        blank: BaseException = base.__new__(kind, *arguments)
        return blank

    def _fill(self, error: BaseException, record: _Record) -> None:
        args = tuple(map(self._value, record.args))
        _assign(error, "args", args)
        missing = [f"args[{at}]" for at, value in enumerate(args) if isinstance(value, Opaque)]
        slots = _slots(type(error))
        for name, part in record.attributes.items():
            value = self._value(part)
            if isinstance(value, Opaque):
                if vars(error).get(name) is not None:  # its `__reduce__` has made that anew
                    continue
                missing.append(name)
            if name in slots:
                with contextlib.suppress(AttributeError, TypeError):  # an extension's field may be read-only
                    slots[name].__set__(error, value)
            else:
                vars(error)[name] = value
        if missing:
            add_note(error, f"Too large or not picklable, so only a preview came back: {', '.join(missing)}.")
        if record.group and None in record.group[1]:
            add_note(error, "Only the first members of this group came back.")

    def _linked(self, number: int | None) -> BaseException | None:
        """A cause or a group's member. A plain exception stands for one whose class cannot be loaded here."""
        if number is None:
            return None
        try:
            return self.error(number)
        except Exception:
            record = self._records[number]
            return Exception(f"{record.kind[1]}({', '.join(text for _, text in record.args)})")

    def _value(self, part: _Part) -> Any:
        data, text = part
        if data is not None:
            with contextlib.suppress(Exception):
                return self._loading(lambda: _Unpickler(data, self.error).load())
        return Opaque(text)
