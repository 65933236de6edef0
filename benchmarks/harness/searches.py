"""A search beside Optuna by itself: how fast it proposes, what it finds, and how full it keeps the slots."""

import multiprocessing
import statistics
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

import sweepery
from harness import objectives
from harness.objectives import BOUNDS, FUNCTIONS, NAMES
from harness.plan import Figures, Plan, check, timed
from harness.site import Site

WIDE, _ROUNDS = 32, 3


def _ours(site: Site, function: str, n: int, seed: int, seconds: float = 0, spread: float = 0) -> Any:
    space = sweepery.search(dict.fromkeys(NAMES, sweepery.uniform(*BOUNDS)), n, seed=seed)
    task = site.task(objectives.evaluate, minimize="loss")
    batch = task.sweep(space, function=function, seconds=seconds, spread=spread).wait(workers=0)
    check(batch.counts()["done"] == len(batch) == n, "a search has not n done points")
    return batch


def _study(journal: Path | None, seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = JournalStorage(JournalFileBackend(str(journal))) if journal else None
    sampler = optuna.samplers.TPESampler(seed=seed)
    return optuna.create_study(study_name="peer", storage=storage, sampler=sampler, load_if_exists=True)


def _theirs(journal: Path | None, function: str, n: int, seed: int, seconds: float = 0, spread: float = 0) -> float:
    """Runs `n` more trials, and returns the best value."""

    def objective(trial: optuna.Trial) -> float:
        x = {name: trial.suggest_float(name, *BOUNDS) for name in NAMES}
        return objectives.evaluate(function, seconds, spread, **x)["loss"]

    study = _study(journal, seed)
    study.optimize(objective, n)
    return study.best_value


def rate(site: Site, plan: Plan) -> Figures:
    """Ours is timed from the submission to the last result. Each side has imported Optuna by then."""
    site.need_worker()
    n = plan.size(500, 30)

    def once() -> Figures:
        site.await_table(_ours(site, "sphere", 12, 0))
        ours, batch = timed(lambda: _ours(site, "sphere", n, 0))
        site.await_table(batch)
        _theirs(None, "sphere", 12, 0)
        theirs = timed(lambda: _theirs(site.folder / f"{site.name()}.log", "sphere", n, 0))[0]
        return {"per_second": n / ours, "optuna_per_second": n / theirs}

    return plan.medians(once)


def quality(site: Site, plan: Plan) -> Figures:
    """For each function, our median best value over Optuna's. The ratios are their geometric means.

    The budget is 60 trials on 2 slots, and three trials a slot on 32. Nothing is timed, so both sides run at once.
    """
    functions, seeds = list(FUNCTIONS)[: plan.size(4, 1)], range(plan.size(10, 1))
    slots, seconds = plan.size(WIDE, 3), plan.size(0.5, 0.02)

    def few(function: str, seed: int) -> tuple[float, float]:
        n = plan.size(60, 15)
        theirs = pool.apply_async(_theirs, (None, function, n, seed))
        return _ours(site, function, n, seed).best().value["loss"], theirs.get()

    def many(function: str, seed: int) -> tuple[float, float]:
        _study(journal := site.folder / f"{site.name()}.log", seed)
        shares = [(journal, function, _ROUNDS, seed * slots + each, seconds, 0.5) for each in range(slots)]
        theirs = pool.starmap_async(_theirs, shares, 1)
        return _ours(site, function, slots * _ROUNDS, seed, seconds, 0.5).best().value["loss"], min(theirs.get())

    def compare(label: str, run: Any) -> Figures:
        ratios = {}
        for function in functions:
            ours, theirs = zip(*(run(function, seed) for seed in seeds), strict=True)
            ratios[f"{label}_{function}"] = statistics.median(ours) / statistics.median(theirs)
        return ratios | {f"{label}_ratio": statistics.geometric_mean(ratios.values())}

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with context.Pool(slots) as pool:
        site.need_worker()
        figures = compare("few", few)
        site.end_workers()
        site.start_workers(slots=slots)
        return figures | compare("many", many)


def busy(site: Site, plan: Plan) -> Figures:
    """The share of the slots' time that is spent in trials, from when all have begun until the last trial begins."""
    slots, seconds = plan.size(WIDE, 4), plan.size(5, 0.5)
    site.start_workers(slots=slots)
    table = _ours(site, "sphere", slots * plan.size(10, 5), 0, seconds).to_pandas()
    start, end = sorted(table["began"])[slots - 1], table["began"].max()
    inside = table["ended"].clip(start, end) - table["began"].clip(start, end)
    return {"share": float(inside.sum() / (slots * (end - start)))}
