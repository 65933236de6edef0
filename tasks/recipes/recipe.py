"""A recipe: a function or a program with its options, before it meets any parameters."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sweepery.tasks.base.blobs import BlobSink
from sweepery.tasks.base.extras import require_search
from sweepery.tasks.base.home import Home
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.places import Place
from sweepery.tasks.code import installed, package, provenance
from sweepery.tasks.code.fingerprint import Fingerprint, fingerprint, held_objects, origin
from sweepery.tasks.code.identity import FORMAT
from sweepery.tasks.code.libraries import settings
from sweepery.tasks.code.pickling import Call
from sweepery.tasks.code.provenance import Provenance
from sweepery.tasks.codec import File
from sweepery.tasks.errors import InputError, suggest
from sweepery.tasks.inputs.typed import Typed
from sweepery.tasks.programs.command import Command
from sweepery.tasks.programs.mpi import own
from sweepery.tasks.recipes import dependencies, signatures, slips
from sweepery.tasks.recipes.options import NAMES, Options
from sweepery.tasks.recipes.signatures import VARIADIC
from sweepery.tasks.recipes.spec import Spec
from sweepery.tasks.scripts.script import ScriptFunction
from sweepery.tasks.spaces import REPEAT

_Kind = inspect.Parameter
_SHAPING_HOOKS = ("prepare", "parser", "before_point", "after_point", "prune")


@dataclass(frozen=True)
class Recipe:
    work: Callable[..., Any] | Command
    options: Options
    celery_task: Any = None  # set when the function relies on Celery: `bind`, `autoretry_for` or a base class
    bound: bool = False
    format: int = FORMAT  # that of its batch, whose rules its fingerprint follows
    offered: frozenset[str] = frozenset()  # `Space.offered`, of the points that it meets
    references: tuple[str, ...] = ()  # arguments that come from other batches; for a program, also their fields

    @property
    def label(self) -> str:
        if isinstance(self.work, Command):
            return self.work.name
        named = getattr(self.work, "func", self.work)  # a partial goes by its function
        return str(getattr(named, "__name__", type(named).__name__)).strip("<>")

    def batch_name(self, code: str) -> str:
        # Lambdas have no name to tell them apart, or to say that one is an edit of another.
        return self.options.name or (f"lambda-{code[:6]}" if self.label == "lambda" else self.label)

    @property
    def origin(self) -> str:
        return self.work.origin if isinstance(self.work, Command | ScriptFunction) else origin(self.work)

    def place(self, home: Home | None) -> Place:
        """Where its points are to run."""
        return Place.here(home, self.origin)

    def parameters(self) -> list[inspect.Parameter] | None:
        """None when any name will do."""
        if isinstance(self.work, Command):
            return None
        found = signatures.parameters(self.work)
        return found and found[self.bound :]

    @property
    def withheld(self) -> list[str]:
        """The offered parameters that the function does not name. A program takes what it names by itself."""
        if isinstance(self.work, Command) or not self.offered:
            return []
        return sorted(self.offered - {each.name for each in self.parameters() or () if each.kind not in VARIADIC})

    def defaults(self) -> dict[str, Any]:
        """Of all the parameters that have one. A bare `object()` leaves it to the function."""
        if isinstance(self.work, Command):
            return {}
        found = {each.name: each.default for each in self.parameters() or () if each.default is not _Kind.empty}
        return signatures.carried(self.work, {name: found[name] for name in found if name not in self.references})

    def check(self, names: Sequence[str]) -> None:
        """Refuse parameters that do not suit it."""
        names = [name for name in (*names, *self.references) if name != REPEAT]  # inherited, and never passed
        if self.options.prune:
            require_search("prune")
            if self.options.is_parallel and "prune" in self._hooks() and not isinstance(self.work, Command):
                raise InputError("With ranks=, a function is pruned from outside its code: by 'asha' or 'median'.")
        if isinstance(self.work, Command):
            used_by_field = {name.partition(".")[0] for name in self.references if "." in name}
            for warning in self.work.check(names, self.offered | used_by_field) or ():
                say(warning)
            is_varied = self.options.rules.keys() & {"cores", "ranks"}
            cores = None if is_varied else self.options.cores * (self.options.ranks or 1)
            if crowding := own.warning(self.work.own_launch, cores):
                say(crowding)
        elif self.options.parser:
            raise InputError(f"parse reads a program's files, and {self.label} is a function. Use after_point.")
        elif any(test(self.work) for test in (inspect.isgeneratorfunction, inspect.isasyncgenfunction)):
            raise InputError(f"{self.label} is a generator, and a point needs one result. Return a list instead.")
        parameters = self.parameters()
        if parameters is None or isinstance(self.work, Command):
            return
        named = {each.name: each for each in parameters if each.kind not in VARIADIC}
        if not any(each.kind is _Kind.VAR_KEYWORD for each in parameters):
            for name in names:
                if name not in named and name not in self.offered:
                    hint = suggest(name, named)
                    if name in NAMES and not hint:
                        hint = f" If you mean the option, write .options({name}=...).sweep(...)."
                    raise InputError(
                        f"{self.label} has no parameter {name!r}.{hint} It takes: {', '.join(named) or 'none'}."
                    )
        missing = [name for name, each in named.items() if each.default is _Kind.empty and name not in names]
        if missing:
            raise InputError(f"{self.label} needs a value for {', '.join(map(repr, missing))}, and none was given.")
        if isinstance(self.work, ScriptFunction):
            if self.options.is_parallel:
                raise InputError(
                    "ranks is for programs and Python functions. Start Octave or R with --command instead."
                )
            self.work.check([name for name in names if name not in self.withheld], isolate=self.options.isolate)

    def slips(self, typed: Sequence[Typed]) -> dict[str, str]:
        """By parameter, a warning about a value from text that is probably not what was meant."""
        if isinstance(self.work, Command):
            return slips.program_slips(typed, self.work.formatted)
        return slips.function_slips(slips.expectations(self.parameters() or ()), typed) if typed else {}

    def admit(self, total: int) -> None:
        """Called with the size that the batch would have. A published task may refuse it."""

    def provenance(self) -> Provenance:
        return provenance.record({"function": self.work})

    def _hooks(self) -> dict[str, Any]:
        hooks = {name: getattr(self.options, name) for name in (*_SHAPING_HOOKS, "validate", "compare")}
        hooks["prune"] = None if isinstance(self.options.prune, str) else self.options.prune
        return {name: hook for name, hook in hooks.items() if hook is not None}

    def _library_settings(self) -> dict[str, object]:
        """Those that a function's runners get. A batch of format 1 goes on without them, as it began."""
        return {} if self.format < 2 or isinstance(self.work, Command) else settings.changed()

    def fingerprint(self) -> Fingerprint:
        """Of all that shapes a result. `validate` and `compare` only judge one."""
        roots = {name: hook for name, hook in self._hooks().items() if name in _SHAPING_HOOKS}
        if self.celery_task is not None and "base" in self.celery_task.given:
            roots["base"] = self.celery_task.given["base"]
        extra = dependencies.parts(self.options.depends_on or ())
        if self.options.seed is not None or self.options.seed_by is not None:
            extra["seed"] = f"{self.options.seed or 0} by {self.options.seed_by}"
        if self.options.prune:
            extra["pruning"] = " ".join(map(str, (self.options.pruner_name, *self.options.objectives[0])))
        if isinstance(self.work, Command):
            return fingerprint(roots, {**self.work.parts(), **extra}, self.format)
        if self.withheld and any(each.kind is _Kind.VAR_KEYWORD for each in self.parameters() or ()):
            extra["the parameters that are not passed"] = " ".join(self.withheld)  # it would take them if they were
        if isinstance(self.work, ScriptFunction):
            return fingerprint(roots, {**self.work.parts(), **extra}, self.format)
        found = fingerprint({"function": self.work, **roots}, extra, self.format)
        if changed := self._library_settings():  # only now, since a module that the function imports may set them
            found = Fingerprint.of(found.parts | {name: repr(value) for name, value in changed.items()}, found.files)
        # A default concerns only the points that have it, and they hold it as a parameter.
        defaults = {each.default for each in self.parameters() or () if type(each.default) is File}
        if defaults:
            defaults -= {each for each in held_objects(self.work) if type(each) is File}
        return replace(found, files=found.files - defaults)

    @cached_property
    def program(self) -> str | None:
        """As in `Spec`. Under `verify` every replica must run the program, so none is taken over."""
        if not self.options.parser or (self.options.verify or 1) > 1:
            return None
        return replace(self, options=replace(self.options, parser=None)).fingerprint().digest

    def spec(self, code: str, sink: BlobSink, also: Sequence[Any] = ()) -> Spec:
        """Store the code as it is now."""
        command = self.work if isinstance(self.work, Command) else None
        function = command.stage(sink) if command else self.celery_task or self.work
        changed = self._library_settings()
        steps = {"library settings": Call(settings.restore_settings, changed)} if changed else {}
        return Spec(
            kind="command" if command else "celery" if self.celery_task else "function",
            task=self.label,
            origin=self.origin,
            code=code,
            manifest=package.pack({"function": function, **self._hooks(), **steps}, sink, also=also),
            positional=[each.name for each in self.parameters() or () if each.kind is _Kind.POSITIONAL_ONLY],
            folder=os.getcwd(),
            settings=self.options.stored(),
            withheld=self.withheld,
            program=self.program,
            references=list(self.references),
            prepares=self.options.prepare is not None,
            libraries=installed.library_folders(),
        )
