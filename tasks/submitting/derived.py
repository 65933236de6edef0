"""How derived parameters meet the function or the program."""

import inspect

from sweepery.tasks.base.messages import say
from sweepery.tasks.errors import suggest
from sweepery.tasks.programs.command import Command
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.spaces.space import Space, offering


def with_sources_offered(recipe: Recipe, space: Space) -> Space:
    """A parameter that a formula names has its use, so the function need not take it. One with `**kwargs` gets it."""
    if not space.derived:
        return space
    parameters = recipe.parameters()
    lacking = [each.name for each in parameters or () if each.name not in space.derived]
    for name in space.derived.keys() - {each.name for each in parameters or ()}:
        # A misspelt name is not passed, and the function would go on with its default.
        if hint := suggest(name, [each for each in lacking if not _varies(space, each)]):
            say(f"warning: {recipe.label} does not name the derived {name}, so it is only a column.{hint}")
    takes_all = parameters is None or any(each.kind is inspect.Parameter.VAR_KEYWORD for each in parameters)
    if takes_all and not isinstance(recipe.work, Command):
        return space
    return offering(space, [name for sources in space.derived.values() for name in sources])


def _varies(space: Space, name: str) -> bool:
    return name in space.names and any(box.column(name)[0].size > 1 for box in space.boxes)
