"""From the words and flags of `sweepery run` to a submitted batch. All that can be refused is, before that."""

import inspect
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweepery.cli.references import joiner, references_in
from sweepery.cli.shared import hint, open_client
from sweepery.tasks.base.messages import say
from sweepery.tasks.base.version import PYTHON
from sweepery.tasks.batches import collators
from sweepery.tasks.client.client import Client, OpenBatch
from sweepery.tasks.code.loading import load_function
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.inputs.command_files import read_commands
from sweepery.tasks.ledger.shapes import Needs
from sweepery.tasks.programs.command import Command
from sweepery.tasks.programs.lines import LINE, Lines
from sweepery.tasks.recipes.options import NAMES, Options
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.recipes.references import Reference
from sweepery.tasks.recipes.size_rules import as_number
from sweepery.tasks.scripts.script import TARGET, ScriptFunction
from sweepery.tasks.spaces import REPEAT, Space
from sweepery.tasks.spaces.arguments import space_from_arguments, space_of_lines
from sweepery.tasks.spaces.axes import parse_values
from sweepery.tasks.submitting.submission import submit
from sweepery.workers.local import check_fit

if TYPE_CHECKING:
    from sweepery.tasks.submitting.preview import Preview

References = dict[str, Reference]
Flags = dict[str, Any]  # only those that were given

_ASSIGNMENT = re.compile(r"[\w.-]+=")


def _space(client: Client, recipe: Recipe, assignments: Sequence[str], references: References, flags: Flags) -> Space:
    if "commands" in flags:
        space = space_of_lines(LINE, read_commands(flags["commands"]), flags.get("where"))
        if "repeat" in flags and REPEAT in space.names:
            raise InputError("Some commands are given more than once, which repeats them already. Drop --repeat.")
        return space
    return space_from_arguments(
        assignments,
        points=[Path(each) for each in flags.get("points", ())],
        zips=flags.get("zip", ()),
        sample=flags.get("sample"),
        search=flags.get("search"),
        method=flags.get("method"),
        seed=flags.get("seed", 0),
        derive=flags.get("derive", ()),
        where=flags.get("where"),
        names=_parameter_names(recipe),
        defaults=recipe.defaults() if "where" in flags or "derive" in flags else None,
        for_program=isinstance(recipe.work, Command),
        join=joiner(client, references) if references and {"where", "derive"} & flags.keys() else None,
    )


def _checked(words: Sequence[str], flags: Flags) -> tuple[Client, Recipe, Space, References, Any]:
    """What to submit, and the collate function if there is one."""
    client, recipe, assignments = _target(words, flags)
    options = recipe.options
    references = references_in(flags, client)
    recipe = replace(recipe, references=tuple(references))
    space = _space(client, recipe, assignments, references, flags)
    if "after_failure" in flags and not options.after and "table_of" not in flags:
        raise InputError("--after-failure has a meaning only with --after or --table-of. Add one, or leave it out.")
    if collate := "collate" in flags and _function(flags["collate"]):
        collators.check_function(collate)
    if flags.get("slots"):
        needs = Needs(python=PYTHON, cores=options.cores, memory=options.memory or 0, gpus=options.gpus)
        check_fit(options.name or recipe.label, {**needs, "ranks": options.ranks or 1}, flags["slots"])
    return client, recipe, space, references, collate


def preview_sweep(words: Sequence[str], flags: Flags) -> "Preview":
    from sweepery.tasks.submitting.preview import preview

    client, recipe, space, references, _ = _checked(words, flags)
    return preview(client, recipe, [space], references)


def submit_sweep(words: Sequence[str], flags: Flags) -> tuple[OpenBatch, list[str]]:
    """Submit the sweep. Returns the batch, and the name of its collator if it has one."""
    client, recipe, space, references, collate = _checked(words, flags)
    spawn = _spawner(client, recipe.options, flags) if "spawn" in flags else None

    batch = submit(client, recipe, [space], references)
    try:
        names = [collators.register(batch, collate).rpartition("-")[2]] if collate else []
        if spawn and (batch.counts()["pending"] or (collate and "detach" in flags)):
            spawn()
    except SweeperyError as error:
        raise SweeperyError(
            f"{error}\nThe points are submitted and kept. Run the command again, or {hint('cancel', batch)}."
        ) from error
    return batch, names


def _target(words: Sequence[str], flags: Flags) -> tuple[Client, Recipe, Sequence[str]]:
    given = _options(flags)
    named = bool(words) and not _ASSIGNMENT.match(words[0])
    if named and TARGET.fullmatch(words[0]) and not {"command", "commands"} & flags.keys():
        return (
            open_client(),
            Recipe(ScriptFunction(words[0], flags.get("interpreter")), Options.parse(given)),
            words[1:],
        )
    if "interpreter" in flags:
        raise InputError("--interpreter has a meaning only with FILE.m:FUNCTION or FILE.R:FUNCTION. Leave it out.")
    if "commands" in flags:
        if words:
            raise InputError(f"With --commands the lines say all that is to run, so it cannot honour {words[0]}.")
        return open_client(), Recipe(Lines(flags["commands"]), Options.parse(given)), words
    if "command" in flags:
        if named and ":" in words[0]:
            raise InputError(f"Both {words[0]} and --command say what to run. Give one of them.")
        command = Command(
            flags["command"],
            inputs=flags.get("input", ()),
            templates=flags.get("template", ()),
            outputs=flags.get("collect", ()),
            shell=flags.get("shell", False),
        )
        return open_client(), Recipe(command, Options.parse(given)), words
    if not named:
        raise InputError(
            "Say first what to run: FILE.py:FUNCTION, MODULE:FUNCTION or --command. "
            "For example: sweepery run sim.py:f a=1..20"
        )
    if ":" not in words[0] and not words[0].endswith(".py") and shutil.which(words[0]):
        names = [found[0][:-1] for word in words[1:] if (found := _ASSIGNMENT.match(word))]
        text = " ".join([shlex.quote(words[0]), *(f"{{{name}}}" for name in names)])
        raise InputError(f"{words[0]} is a program. Say where its values go, as in --command {shlex.quote(text)}")
    target = load_function(words[0])
    # Only a module that makes tasks has imported these. A plain function does not pay for Celery.
    if (tasks := sys.modules.get("sweepery.tasks.task")) and isinstance(target, tasks.Sweepable):
        _mention_other_ledger(target.sweepery_client)
        return target.sweepery_client, target.options(**given).recipe(), words[1:]
    if (celery := sys.modules.get("celery")) and isinstance(target, celery.Task):
        raise InputError(
            f"{words[0]} is a task of a plain Celery app, which cannot be swept. "
            "Make the app with sweepery.App(), or name the function without its decorator."
        )
    return open_client(), Recipe(target, Options.parse(given)), words[1:]


def _mention_other_ledger(client: Client) -> None:
    ours, usual = client.ledger.endpoint, open_client().ledger.endpoint
    if ours.describe() != usual.describe():
        setting = f"SWEEPERY_HOME={ours.home.path}" if ours.embedded else "SWEEPERY_URL"
        say(f"The task's App uses {ours.describe()}. Set {setting} for other commands to find the batch.")


def _options(flags: Flags) -> dict[str, Any]:
    given = {name: value for name, value in flags.items() if name in NAMES}
    for name in ("prepare", "parse", "before_point", "after_point", "validate"):
        if name in given:
            given[name] = _function(given[name])
    if "seed_by" in given:
        given["seed_by"] = given["seed_by"].replace(",", " ").split()
    if "backfill" in given:
        given["backfill"] = dict(map(_old_value, given["backfill"]))
    for name in given.keys() & {"cores", "ranks", "gpus"}:
        given[name] = as_number(given[name])
    if (how := given.get("compare", "bitwise")) != "bitwise":
        try:
            given["compare"] = float(how)
        except ValueError:
            given["compare"] = _function(how) if ":" in how else how
    return given


def _function(spec: str) -> Any:
    """Load the function that is named. For a task, that is the task's function."""
    found = load_function(spec)
    tasks = sys.modules.get("sweepery.tasks.task")
    return type(found).function if tasks and isinstance(found, tasks.Task) else found


def _old_value(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    values = parse_values(value) if name and equals and value else []
    if len(values) != 1:
        raise InputError(f"--backfill takes one value, as in --backfill rho=0.0, not {text!r}.")
    return name, next(iter(values))


def _parameter_names(recipe: Recipe) -> list[str] | None:
    """The parameter names that the headers of a points file may have. None if any name will do."""
    if isinstance(recipe.work, Command):
        return recipe.work.placeholders or None
    parameters = recipe.parameters()
    if parameters is None or any(each.kind is inspect.Parameter.VAR_KEYWORD for each in parameters):
        return None
    return [each.name for each in parameters]


def _spawner(client: Client, options: Options, flags: Flags) -> Callable[[], object]:
    """Check the pilots' options now, and return a function that submits them once the batch can size them."""
    from sweepery.hpc import spawning

    wanted = spawning.prepare(
        client.ledger, options.queue, n=flags["spawn"], backend=flags.get("backend"), profile=flags.get("profile")
    )
    return lambda: spawning.launch(client.ledger, wanted)
