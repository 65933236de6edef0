"""Planning the size of each point. Those that a sweep asks for get its sizes, and all others keep theirs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sweepery.tasks.batches.view import in_parts
from sweepery.tasks.errors import InputError, SweeperyError
from sweepery.tasks.layout import Layout, View
from sweepery.tasks.ledger import PAGE
from sweepery.tasks.ledger.header import BatchSettings, Header
from sweepery.tasks.ledger.ledger import Ledger
from sweepery.tasks.ledger.shapes import Shape
from sweepery.tasks.ledger.sizes import PageSizes, PointSize, least
from sweepery.tasks.recipes.options import Options
from sweepery.tasks.spaces.space import REPEAT
from sweepery.tasks.stand_ins import describe_params

if TYPE_CHECKING:
    from sweepery.tasks.batches.reading import Indices

_MOST_BYTES = 2**25  # of one submission's sizes, which the ledger takes in one step


@dataclass(frozen=True)
class Sizing:
    """What a submission changes of its points' sizes."""

    least: PointSize | None = None  # None if the batch has one size for all
    data: dict[str, bytes] = field(default_factory=dict)  # of the pages that change
    reranked: list[int] = field(default_factory=list)  # the indices of points whose ranks change

    def settings(self, shape: Shape) -> BatchSettings:
        """The header fields that take the place of the options'."""
        if not self.least:
            return {"varied": None}
        return {"varied": True, "shape": self.least.shape(shape), "time_limit": None}


def plan_sizes(ledger: Ledger, old: Header | None, options: Options, layout: Layout, view: View) -> Sizing:
    """`layout` has all the points that the batch will have, and `view` those that are asked for."""
    if not options.rules and not (old and old.varied):
        return Sizing()
    if 2 * layout.total > _MOST_BYTES:
        raise _too_many()
    sizing = resize(ledger, old, layout.total, sized(options, layout, in_parts(view)))
    return sizing if options.rules or not view.is_everything(layout.total) else Sizing(reranked=sizing.reranked)


def sizes_for_search(ledger: Ledger, old: Header | None, options: Options, layout: Layout, view: View) -> Sizing:
    """As `plan_sizes`. Later trials get their sizes as they are proposed."""
    if not layout.total:
        return Sizing(PointSize() if options.rules else None)
    return plan_sizes(ledger, old, options, layout, view)


def resize(ledger: Ledger, old: Header | None, total: int, sizes: Iterable[tuple[int, PointSize]]) -> Sizing:
    """Give the points with these indices these sizes, in a batch that will have `total`. All new ones must be there."""
    pages: dict[int, list[PointSize]] = {}
    before: dict[int, PageSizes] = {}

    def load(number: int) -> list[PointSize]:
        before[number] = ledger.sizes.page(old, number) if old else PageSizes([], [])
        known = list(before[number])
        pages[number] = known + [PointSize()] * (min(PAGE, total - number * PAGE) - len(known))
        return pages[number]

    reranked, old_total = [], old.total if old else 0
    for index, size in sizes:
        page = pages.get(index // PAGE) or load(index // PAGE)
        if index < old_total and page[index % PAGE].ranks != size.ranks:
            reranked.append(index)
        page[index % PAGE] = size
    is_varied, count = bool(old and old.varied), -(-total // PAGE)
    for number in () if is_varied else set(range(count)) - set(pages):
        load(number)
    data: dict[str, bytes] = {}
    lows = [PointSize.of(old)] if old and len(pages) < count else []
    for number, page in pages.items():
        after = PageSizes.of(page)
        lows.append(least(after.sizes))
        if not is_varied or after != before[number]:
            data |= after.data(number)
    if sum(map(len, data.values())) > _MOST_BYTES:
        raise _too_many()
    return Sizing(least(lows or [PointSize()]), data, reranked)


def _too_many() -> InputError:
    return InputError(
        "This sweep has too many points, or too many distinct sizes, for a size each: the limits are about 16 million "
        "and 1 million. Round the sizes, or make several batches."
    )


def sized(options: Options, layout: Layout, parts: "Iterable[Indices]") -> Iterator[tuple[int, PointSize]]:
    """Each of these points with its size. A rule is called once for each combination of the parameters that it uses."""
    names = [name for name in layout.names if name != REPEAT]
    rules = {option: (rule, rule.uses(names), rule.function()) for option, rule in options.rules.items()}
    used = [name for name in names if any(name in own for _, own, _ in rules.values())]

    def size_of(params: Mapping[str, object]) -> PointSize:
        amounts = {}
        for option, (rule, own, value) in rules.items():
            try:
                amounts[option] = value({name: params[name] for name in own})
            except Exception as error:
                cause = error if isinstance(error, SweeperyError) else f"{type(error).__name__}: {error}"
                raise InputError(f"For {describe_params(params)}, {rule} failed: {cause}") from error
        try:
            return options.size(amounts)
        except InputError as error:
            raise InputError(f"For {describe_params(params) or 'every point'}, {error}") from None

    for indices in parts:
        columns = layout.columns(indices, safe=False, only=used).values()
        values = [each.values if isinstance(each.values, list) else each.values.tolist() for each in columns]
        known: dict[tuple[int, ...], PointSize] = {}
        for row in zip(indices.tolist(), *(each.codes.tolist() for each in columns), strict=True):
            if (size := known.get(codes := row[1:])) is None:
                params = {name: own[code] for name, own, code in zip(used, values, codes, strict=True)}
                size = known[codes] = size_of(params)
            yield row[0], size
