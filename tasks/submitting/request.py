"""A request: the points and the recipe that a submission brings, and the batch that they meet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.places import Move, Place, pretending
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.stored import StoredBatch, own_home
from sweepery.tasks.client.client import Client
from sweepery.tasks.code.fingerprint import Fingerprint
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout.reader import INDEX
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.spaces import Space, combine, complete


def checked_space(recipe: Recipe, spaces: Sequence[Any], axes: Mapping[str, Any]) -> Space:
    """The sweep's points, with defaults and repeats. Refuses parameters that do not suit the recipe."""
    space = combine(spaces, axes, [each.name for each in recipe.parameters() or ()])
    replace(recipe, offered=space.offered).check(space.names)
    for slip in recipe.slips(space.typed).values():
        say(f"warning: {slip}")
    space = complete(space, recipe.defaults(), recipe.options.repeat)
    for name in recipe.options.seed_by or ():
        if name == INDEX:
            raise InputError(
                f"seed_by names {INDEX}, which suits only a stream or an executor: in a sweep, equal parameters are "
                "one point. For several samples of each, give repeat=N."
            )
        if name not in space.names:
            raise InputError(f"seed_by names {name!r}, which is not among the parameters: {', '.join(space.names)}.")
    return space


@dataclass(frozen=True)
class Request:
    client: Client
    recipe: Recipe
    space: Space
    fingerprint: Fingerprint
    name: str
    id: str  # of the batch of that name, or the one that a new batch will get
    old: StoredBatch | None  # the batch of that name. Its header is never read again, so it shows what was there.
    place: Place
    move: Move  # of `place`: a task may have been published before its project was moved

    @staticmethod
    def of(client: Client, recipe: Recipe, space: Space) -> "Request":
        recipe = replace(recipe, offered=space.offered)
        fingerprint = recipe.fingerprint()
        name = recipe.batch_name(fingerprint.digest)
        changes.expire(client.ledger)  # an expired batch must not lend its results
        header = client.ledger.find(client.owner, name)
        old = StoredBatch(client.ledger, header) if header else None
        if old and old.header.code != fingerprint.digest and _is_only_moved(recipe, fingerprint, old):
            fingerprint = replace(fingerprint, digest=old.header.code)
        place = recipe.place(home := own_home(client.ledger))
        id = old.id if old else new_id()
        return Request(client, recipe, space, fingerprint, name, id, old, place, place.move_to(home))

    @property
    def folder(self) -> str:
        return self.move(self.place.folder)

    @property
    def options(self) -> Options:
        return self.recipe.options

    @property
    def code(self) -> str:
        return self.fingerprint.digest


def _is_only_moved(recipe: Recipe, fingerprint: Fingerprint, old: StoredBatch) -> bool:
    """Whether the code differs from the batch's only in paths into its project, such as `Path(__file__).parent`.

    It then keeps the batch's digest, and its parts are stored under that.
    """
    parts = old.code().parts
    if parts == fingerprint.parts:
        return True
    if not (move := old.move(old.spec().place)):
        return False
    with pretending(move.back()):
        return parts == recipe.fingerprint().parts
