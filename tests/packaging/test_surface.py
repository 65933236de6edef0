"""All that is public is listed in surface.txt, so that nothing is added or lost by accident.

After adding something on purpose, run this file to write the list anew. A line that was released must stay.
"""

import inspect
from pathlib import Path

import click

import sweepery
from sweepery.cli import hpc_spawn, main
from sweepery.tasks.recipes.options import NAMES
from sweepery.tasks.task import Program, Task

LIST = Path(__file__).with_name("surface.txt")
# Members that other parts of Sweepery, or Celery, use. They have no underscore, and are not public.
INTERNAL = {
    *("amqp_cls", "as_running", "call_with_handlers", "control_cls", "derived", "finalize", "make_task", "mention"),
    *("offered", "on_init", "recipe", "registry_cls", "run_point", "shape_text", "supply", "sweepery_awaits_results"),
    *("sweepery_client", "typed", "variant"),
}


def with_arguments(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from (f"{name}({each})" for each in inspect.signature(thing).parameters if each != "self")


def members(name, cls):
    """Those that are ours, and not inherited from Celery or Python."""
    for base in cls.__mro__:
        if base.__module__.startswith("sweepery"):
            for member, thing in vars(base).items():
                is_called_by_users = member == "__init__" and name in ("App", "Submitter")
                if is_called_by_users or not (member.startswith("_") or member in INTERNAL):
                    yield from with_arguments(f"{name}.{member}", thing)


def words(name, command):
    yield name
    for each in command.params:
        yield from (f"{name} {flag}" for flag in each.opts + each.secondary_opts if flag.startswith("-"))
    for below in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from words(f"{name} {below}", command.get_command(None, below))


def surface():
    found = {*words("$ sweepery", main.sweepery), *words("$ hpc-spawn", hpc_spawn.hpc_spawn)}
    found |= {f"option {name}" for name in NAMES} | {*members("task", Task), *members("program", Program)}
    for module, prefix in ((sweepery, ""), (sweepery.hpc, "hpc.")):
        for name in module.__all__:
            found |= {*with_arguments(prefix + name, thing := getattr(module, name))}
            if inspect.isclass(thing):
                found |= {*members(prefix + name, thing)}
    return sorted(found)


def test_what_is_public_is_what_is_listed():
    assert surface() == LIST.read_text().splitlines()


if __name__ == "__main__":
    LIST.write_text("\n".join(surface()) + "\n")
