"""A request: the points and the recipe that a submission brings, and the batch that they meet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from sweepery.tasks.base.messages import say
from sweepery.tasks.base.places import Move, Place, pretending
from sweepery.tasks.batches import changes
from sweepery.tasks.batches.searches import Asked
from sweepery.tasks.batches.stored import StoredBatch, own_home
from sweepery.tasks.client.client import Client
from sweepery.tasks.code.fingerprint import Fingerprint
from sweepery.tasks.code.identity import FORMAT
from sweepery.tasks.errors import InputError
from sweepery.tasks.layout import View
from sweepery.tasks.layout.reader import INDEX
from sweepery.tasks.ledger.ledger import new_id
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.recipes.recipe import Recipe
from sweepery.tasks.recipes.size_rules import SizeRule
from sweepery.tasks.spaces import Space, combine, complete
from sweepery.tasks.spaces.prefix import first_points
from sweepery.tasks.spaces.searching import Search, SearchSpace
from sweepery.tasks.spaces.space import offering
from sweepery.tasks.submitting import configs, versions
from sweepery.tasks.submitting.derived import with_sources_offered

if TYPE_CHECKING:
    from sweepery.tasks.submitting.joining import Drawn


def checked_space(recipe: Recipe, spaces: Sequence[Any], axes: Mapping[str, Any]) -> Space:
    """The sweep's points, with defaults and repeats. Refuses parameters that do not suit the recipe."""
    space = combine(spaces, axes, [each.name for each in recipe.parameters() or ()])
    for rule in recipe.options.rules.values():
        rule.uses([*space.names, *(name for name in recipe.defaults() if name not in space.names)])
        space = offering(space, set(rule.named).intersection(space.names))
    space = with_sources_offered(recipe, space)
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
    if (first := recipe.options.first) and first < space.size:
        say(f"Only the first {first:,} of {space.size:,} points are taken, as a trial. The full sweep reuses them.")
        space = first_points(space, first)
    return space


@dataclass(frozen=True)
class Promise:
    """What a worker needs to make the points of a stage over an unfinished search."""

    sources: dict[str, tuple[View | None, Asked | None]]  # by argument, as `chosen` and `asked` of a `BatchView`
    own: list[dict[str, Any]]  # the points of the stage's own axes
    defaults: Mapping[str, Any]
    repeat: int | None
    rules: Mapping[str, SizeRule]
    size: int  # an estimate of how many points they are
    objects: Mapping[str, list[Any]]  # by inherited parameter, values whose classes the stage's snapshot must hold
    # By argument, the keys of the searches that had ended early already. The stage takes the trials that they have.
    done_without: Mapping[str, list[str]] | None = None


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
    classes: dict[str, type]  # those of the configs among the batch's points and these, by name
    incomparable: list[str]  # parts of the code that may have changed unnoticed since version 0.1.0 stored them
    drawn: "Sequence[Drawn]" = ()  # its references, if it is a stage
    search: Search | None = None  # `space` then holds only examples of its points
    promise: Promise | None = None  # of a stage over an unfinished search; `space` again holds only examples

    @staticmethod
    def of(client: Client, recipe: Recipe, space: Space, *, only_looking: bool = False) -> "Request":
        """With `only_looking`, it makes no home and deletes nothing."""
        space, search = (space.examples, space.search) if isinstance(space, SearchSpace) else (space, None)
        recipe = replace(recipe, offered=space.offered)
        fingerprint = recipe.fingerprint()
        name, old = recipe.batch_name(fingerprint.digest), None
        if not only_looking:
            changes.expire(client.ledger)
        if not only_looking or client.has_ledger():
            name, old = _batch_of(client, recipe, fingerprint)
        if old and only_looking and old.header.expires and old.header.expires <= client.ledger.now():
            old = None  # an expired batch must not lend its results
        if old and (wider := configs.with_varied_fields(space, old.spec().withheld)) is not space:
            return Request.of(client, recipe, wider, only_looking=only_looking)
        had, classes, incomparable = old.code().parts if old else {}, {}, []
        if old and old.header.format < FORMAT:
            fingerprint = (recipe := replace(recipe, format=old.header.format)).fingerprint()
            incomparable = versions.incomparable(fingerprint, had)
        else:
            classes = versions.loaded_classes(had) | configs.classes_in(space)
            fingerprint = versions.with_methods(fingerprint, classes, had)
        if old and old.header.code != fingerprint.digest and _is_same(recipe, fingerprint, classes, old):
            fingerprint = replace(fingerprint, digest=old.header.code)
        place = recipe.place(home := own_home(client.ledger))
        id = old.id if old else new_id()
        return Request(
            client,
            recipe,
            space,
            fingerprint,
            name,
            id,
            old,
            place,
            place.move_to(home),
            classes,
            incomparable,
            (),
            search,
        )

    @property
    def folder(self) -> str:
        return self.move(self.place.folder)

    @property
    def options(self) -> Options:
        return self.recipe.options

    @property
    def code(self) -> str:
        return self.fingerprint.digest


def _batch_of(client: Client, recipe: Recipe, fingerprint: Fingerprint) -> tuple[str, StoredBatch | None]:
    name = recipe.batch_name(fingerprint.digest)
    header = client.ledger.find(client.owner, name)
    if not header and name != recipe.batch_name(""):  # it is named after its code, which format 1 may hash otherwise
        header = client.ledger.find(client.owner, recipe.batch_name(replace(recipe, format=1).fingerprint().digest))
    return (header.name, StoredBatch(client.ledger, header)) if header else (name, None)


def _is_same(recipe: Recipe, fingerprint: Fingerprint, classes: Mapping[str, type], old: StoredBatch) -> bool:
    """Whether the code is the batch's, apart from paths into its moved project, such as `Path(__file__).parent`.

    It then keeps the batch's digest, and its parts are stored under that.
    """
    had = old.code().parts
    if versions.continues(fingerprint, had):
        return True
    if not (move := old.move(old.spec().place)):
        return False
    with pretending(move.back()):
        return versions.continues(versions.with_methods(recipe.fingerprint(), classes, had), had)
