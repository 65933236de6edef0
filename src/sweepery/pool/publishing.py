"""Published tasks: code that is stored once, so that submitting needs no file, no import and no unpickling."""

import copy
import inspect
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import msgpack

from sweepery.pool.delivery import Delivery
from sweepery.tasks import codec, stand_ins
from sweepery.tasks.base.blobs import Bytes
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.version import PYTHON
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.stored import own_home
from sweepery.tasks.code import identity, provenance
from sweepery.tasks.code.fingerprint import fingerprint
from sweepery.tasks.code.provenance import Provenance
from sweepery.tasks.code.reach import trial_imports
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.ledger.fields import from_fields
from sweepery.tasks.ledger.ledger import Ledger, new_id
from sweepery.tasks.ledger.pool import PUBLISHED
from sweepery.tasks.ledger.store import Store
from sweepery.tasks.programs.command import Command
from sweepery.tasks.recipes import slips
from sweepery.tasks.recipes.options import check_name
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.scripts.script import ScriptFunction

ORIGIN = "the published task "


_Kind = inspect.Parameter


@dataclass(frozen=True, kw_only=True)
class Publication:
    name: str
    about: str
    source: str  # the file or program that it came from, which submitters are not told
    published: float
    python: str
    stored_spec: bytes
    parts: dict[str, str]  # of its fingerprint
    provenance: Provenance
    required: list[str]
    names: list[str]  # of all its parameters
    any_name: bool
    defaults: dict[str, bytes]  # in the codec's form; those that would need a pickle are left to the function
    files: list[str]  # the parameters that take nothing but uploads
    holder: str  # stands in for a batch as the holder of `blobs`
    blobs: list[str]
    # These only help to name mistakes early, and what version 0.1.0 published has none of them.
    annotated: dict[str, list[str]] = field(default_factory=dict)  # the types that a parameter's annotation allows
    formatted: list[str] = field(default_factory=list)  # a command's parameters whose placeholders have a format
    in_order: list[str] = field(default_factory=list)  # Octave's arguments that are needed if a later one is given

    def lacking(self, given: Collection[str]) -> list[str]:
        """The parameters that need a value, and are not among these."""
        gaps = [name for name in self.in_order if not set(given) <= set(self.names[: self.names.index(name)])]
        return [name for name in dict.fromkeys([*self.required, *gaps]) if name not in given]

    @property
    def expected(self) -> dict[str, slips.Expected]:
        """What each parameter takes, where its annotation or its default tells."""
        defaults = {name: codec.decode_safely(data) for name, data in self.defaults.items()}
        numeric = [name for name, value in defaults.items() if type(value) in (int, float)]
        by_default = dict.fromkeys(numeric, slips.Expected(("float", "int"), is_annotated=False))
        return by_default | {name: slips.Expected(tuple(types), True) for name, types in self.annotated.items()}

    @cached_property
    def spec(self) -> Spec:
        return Spec.decode(self.stored_spec)

    def as_json(self) -> dict[str, object]:
        """What a submitter may know."""
        options = self.spec.options
        shown = {name: _shown(codec.decode_safely(data)) for name, data in self.defaults.items()}
        return {
            "name": self.name,
            "about": self.about,
            "code": self.spec.code,
            "parameters": [
                {
                    "name": name,
                    "required": name in self.required,
                    "file": name in self.files,
                    "default": shown.get(name),
                }
                for name in self.names
            ],
            "any_name": self.any_name,
            "options": {name: getattr(options, name) for name in ("cores", "memory", "gpus", "time_limit", "retries")},
        }


def publish(
    ledger: Ledger,
    name: str,
    recipe: Recipe,
    *,
    about: str | None = None,
    files: Sequence[str] = (),
    extra: Sequence[str] = (),
) -> Publication:
    """Store the code as it is now. `extra` are parameters that a command reads from its environment."""
    check_name(name, "A published task's name")
    if recipe.options.after or recipe.options.backfill:
        raise InputError("after and backfill concern one batch, so a published task cannot have them. Leave them out.")
    if recipe.options.first:
        raise InputError("first concerns one sweep, so a published task cannot have it. Leave it out.")
    if rule := next(iter(recipe.options.rules), None):
        raise InputError(f"A published task cannot have {rule} for each point: submitters would decide it. Give one.")
    names, required, any_name = _parameters(recipe, extra)
    if strays := [each for each in files if each not in names]:
        raise InputError(f"{name} has no parameter {strays[0]!r} to take a file.{suggest(strays[0], names)}")
    recipe.check(required)
    defaults, hidden = _defaults(recipe.defaults())
    if isinstance(recipe.work, Command):
        command = copy.copy(recipe.work)
        command.published = True
        recipe = replace(recipe, work=command)
    expected = slips.expectations(recipe.parameters() or ())
    sink = _Recorder(Store(ledger, f"published-{new_id()}"))
    try:
        with trial_imports():
            code = fingerprint({}, recipe.fingerprint().parts | hidden)
            delivering = replace(recipe.options, before_point=Delivery(recipe.options.before_point))
            spec = replace(recipe, options=delivering).spec(code.digest, sink)
        publication = Publication(
            name=name,
            about=_about(recipe) if about is None else about,
            source=recipe.origin,
            published=ledger.now(),
            python=PYTHON,
            stored_spec=replace(
                spec, task=name, origin=ORIGIN + name, home=recipe.place(own_home(ledger)).home
            ).encode(),
            parts=code.parts,
            provenance=provenance.record({"function": recipe.work}),
            required=required,
            names=names,
            any_name=any_name,
            defaults=defaults,
            files=list(files),
            holder=sink.holder,
            blobs=sorted(sink.names),
            annotated={name: list(each.types) for name, each in expected.items() if each.is_annotated},
            formatted=sorted(recipe.work.formatted) if isinstance(recipe.work, Command) else [],
            in_order=_in_order(recipe),
        )
        replaced = ledger.pool.publish(name, msgpack.packb(asdict(publication)), sink.holder)
    finally:
        changes.purge(ledger, sink.holder)  # once it is published, this takes only its local copies
    _free(ledger, replaced)
    return publication


def unpublish(ledger: Ledger, name: str) -> None:
    """Withdraw a published task. Its batches go on, since they hold their code themselves."""
    if not find(ledger, name):
        known = [each.name for each in publications(ledger)]
        raise InputError(f"No task {name!r} is published.{suggest(name, known)} `sweepery pool tasks` lists them.")
    _free(ledger, ledger.pool.unpublish(name))


def find(ledger: Ledger, name: str) -> Publication | None:
    record = ledger.record(PUBLISHED, name)
    return from_fields(Publication, record) if record else None


def publications(ledger: Ledger) -> list[Publication]:
    return [from_fields(Publication, record) for _, record in sorted(ledger.records(PUBLISHED).items())]


def _free(ledger: Ledger, holder: str | None) -> None:
    ledger.sync()
    if holder:
        changes.purge(ledger, holder)


class _Recorder:
    """Puts even the largest blob in Redis, since no batch looks in another holder's folder."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.holder = store.folder.name
        self.names: set[str] = set()

    def put(self, parts: Iterable[Bytes]) -> str:
        name = self._store.put(parts)
        self._store.upload(name)
        self.names.add(name)
        return name


def _parameters(recipe: Recipe, extra: Sequence[str]) -> tuple[list[str], list[str], bool]:
    """Returns all the parameters' names, those that need a value, and whether other names will do too."""
    if isinstance(recipe.work, Command):
        if recipe.work.name == "command":
            raise InputError("The program depends on a parameter, so a submitter could run any. Name the program.")
        names = list(dict.fromkeys([*recipe.work.placeholders, *extra]))
        return names, names, False
    if extra:
        raise InputError("--parameter is for a command. A function's parameters are in its signature.")
    parameters = recipe.parameters()
    if parameters is None:
        say(f"{recipe.label} does not tell its parameters, so submitters may pass any.")
        return [], [], True
    named = [each for each in parameters if each.kind not in (_Kind.VAR_KEYWORD, _Kind.VAR_POSITIONAL)]
    required = [each.name for each in named if each.default is _Kind.empty]
    return [each.name for each in named], required, any(each.kind is _Kind.VAR_KEYWORD for each in parameters)


def _in_order(recipe: Recipe) -> list[str]:
    if isinstance(recipe.work, ScriptFunction) and (function := recipe.work.stored.function):
        return [name for name in function.inputs if name not in {"~", *function.defaults, *function.takes_empty}]
    return []


class _NotPlainError(Exception):
    pass


class _Refuser:
    def put(self, parts: Iterable[Bytes]) -> str:
        raise _NotPlainError

    def dumps(self, value: Any, **how: Any) -> bytes:
        raise _NotPlainError


def _defaults(defaults: dict[str, object]) -> tuple[dict[str, bytes], dict[str, str]]:
    """Split the defaults. Plain ones become part of each point; the others count as the function's code."""
    plain, hidden = {}, {}
    for name, value in defaults.items():
        if type(value) is object:
            continue
        if type(value) is codec.File:  # the monitor fingerprints it, from another folder
            value = codec.File(os.path.abspath(value))
        try:
            plain[name] = codec.Encoder(_Refuser(), _Refuser().dumps).pack(value)
        except _NotPlainError:
            hidden[f"the default of {name}"] = identity.digest(value).hex()
    return plain, hidden


def _about(recipe: Recipe) -> str:
    if isinstance(recipe.work, Command | ScriptFunction):
        return ""
    text = inspect.getdoc(getattr(recipe.work, "func", recipe.work)) or ""
    return " ".join(text.partition("\n\n")[0].split())


def _shown(value: Any) -> str:
    return stand_ins.preview(os.path.basename(value) if type(value) is codec.File else value)
