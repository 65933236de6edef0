"""The plot of efficiency against task length."""

from pathlib import Path

from matplotlib.figure import Figure

from harness.figures import ENGINES, Kept, seconds
from harness.plan import SLOTS, Figures
from harness.workloads import LENGTHS

# Colours that stay apart under the usual colour blindnesses, and a marker for each.
_STYLES = {
    "sweepery": ("#d55e00", "o"),
    "joblib": ("#0072b2", "s"),
    "pool": ("#777777", "x"),
    "ray": ("#009e73", "^"),
    "parsl": ("#cc79a7", "v"),
    "dask": ("#e69f00", "D"),
    "celery": ("#56b4e9", "P"),
    "hyperqueue": ("#000000", "*"),
}


def chart(figures: dict[str, Figures]) -> Figure:
    measured = Kept(figures).measured
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, (colour, marker) in _STYLES.items():
        if found := measured.get(f"efficiency:{name}"):
            emphasis = {"linewidth": 2.8, "zorder": 3} if name == "sweepery" else {"linewidth": 1.2}
            values = [found[str(length)] for length in LENGTHS]
            axes.plot(LENGTHS, values, label=ENGINES[name], color=colour, marker=marker, **emphasis)
    axes.set(xscale="log", ylim=(0, 1.03), xlabel="Task length", ylabel=f"Efficiency on {SLOTS} slots")
    axes.set_xticks(LENGTHS, map(seconds, LENGTHS))
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    if axes.lines:
        figure.legend(loc="outside right upper", frameon=False)
    else:
        axes.text(0.5, 0.5, "Not measured", transform=axes.transAxes, ha="center")
    return figure


def draw(figures: dict[str, Figures], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    chart(figures).savefig(path, dpi=130)
