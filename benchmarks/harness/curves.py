"""What reports and pruning cost, and what pruning saves."""

import statistics

import optuna

import sweepery
from harness import training
from harness.plan import Figures, Plan, check, timed
from harness.site import Site


def reports(site: Site, plan: Plan) -> Figures:
    """The same number of reports, from a few long points and from many short ones."""
    site.need_worker()
    total, figures = plan.size(1_000_000, 2000), {}
    for shape, points in (("long", 10), ("short", total // 100)):
        batch = site.task(training.chatter).sweep(x=range(points), steps=total // points).wait(workers=0)
        site.await_table(batch)
        figures[f"{shape}_call_seconds"] = float(batch.to_pandas()["seconds"].mean())
        check(len(batch.curves()) == total, "reports are missing")
        figures[f"{shape}_read_seconds"] = plan.median(lambda batch=batch: timed(batch.curves)[0])
    return figures | {"reports": total}


def verdicts(site: Site, plan: Plan) -> Figures:
    """A report that is judged, in a batch of few trials and of many. Each is of points that no pruner ends."""
    site.need_worker()
    figures = {}
    # The median of all finished trials is the dearest verdict, and at the 100th percentile nearly all finish.
    for name, pruner in (("asha", "asha"), ("percentile", optuna.pruners.PercentilePruner(100))):
        task = site.task(training.chatter, minimize="loss", prune=pruner)
        for stage, trials in (("few", plan.size(1000, 10)), ("many", plan.size(10_000, 30))):
            task.sweep(x=range(1, trials + 1), steps=3).wait(workers=0)
            steps = range(20, 30) if stage == "few" else range(30, 40)
            table = task.sweep(x=0, steps=steps).wait(workers=0).to_pandas()
            check(table["_pruned"].isna().all(), "the best points were pruned")
            figures[f"{stage}_{name}_seconds"] = float(table["seconds"].median())
    return figures


def asha(site: Site, plan: Plan) -> Figures:
    """One sample of networks, trained in full and pruned. The noise is that of the best one over its seeds."""
    site.need_worker()
    ranges = {
        "rate": sweepery.loguniform(1e-4, 1),
        "decay": sweepery.loguniform(1e-6, 1),
        "width": sweepery.integer(8, 128),
    }
    space, epochs = sweepery.sample(ranges, plan.size(80, 6)), plan.size(50, 4)
    full, pruned = (
        site.task(training.digits, minimize="loss", prune=prune).sweep(space, epochs=epochs).wait(workers=0)
        for prune in (None, "asha")
    )
    seeds = site.task(training.digits).sweep(**full.best().params | {"seed": range(plan.size(10, 2))})
    noise = statistics.stdev(each["loss"] for each in seeds.wait(workers=0).values())
    best, kept = full.best().value["loss"], pruned.best().value["loss"]
    share = len(pruned.curves()) / len(full.curves())
    return {"steps_share": share, "full_loss": best, "pruned_loss": kept, "noise": noise, "gap": (kept - best) / noise}
