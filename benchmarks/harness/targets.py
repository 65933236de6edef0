"""The targets, and whether the figures meet them."""

from collections.abc import Callable
from dataclasses import dataclass

from harness.catalogue import LARGE
from harness.figures import AbsentError, Kept, number, percent, seconds, size, table, times
from harness.workloads import LENGTHS

# What is to stay the same may differ by this factor between two runs that are minutes apart.
SAME = 1.25


@dataclass(frozen=True)
class Target:
    measure: str
    value: Callable[[Kept], float]
    show: Callable[[float], str]
    least: float | None = None
    most: float | None = None

    def row(self, kept: Kept) -> tuple[str, str, str, str]:
        bound = self.most if self.least is None else self.least
        shown = {number: f"{bound:,g}", times: f"{bound:g}x"}.get(self.show) or self.show(bound)
        target = f"at {'most' if self.least is None else 'least'} {shown}"
        try:
            value = self.value(kept)
        except AbsentError as absent:
            return self.measure, target, str(absent), ""
        met = value <= bound if self.least is None else value >= bound
        return self.measure, target, self.show(value), "met" if met else "**missed**"


def _figure(measure: str, *names: str) -> Callable[[Kept], float]:
    """The worst of the named figures."""
    return lambda kept: max(kept[measure][name] for name in names)


def _rate_over(ours: str, *theirs: str) -> Callable[[Kept], float]:
    return lambda kept: kept[ours]["per_second"] / max(kept[each]["per_second"] for each in theirs)


def _ratio(measure: str, above: str, below: str) -> Callable[[Kept], float]:
    return lambda kept: kept[measure][above] / kept[measure][below]


def _many_over_few(measure: str, *names: str) -> Callable[[Kept], float]:
    return lambda kept: max(_ratio(measure, f"many_{name}", f"few_{name}")(kept) for name in names)


def _growth(part: str, *names: str) -> Callable[[Kept], float]:
    """How a point's share of a cost changes from one size to the next, at worst."""

    def share(figures: dict[str, float], name: str) -> float:
        return figures[name] / (1 if name.endswith("a_point") else figures["points"])

    steps = (("100k", "1m"), ("1m", "10m"))
    return lambda kept: max(
        share(kept[f"{part}:{large}"], name) / share(kept[f"{part}:{small}"], name)
        for small, large in steps
        for name in names
    )


def _over_earlier(name: str) -> Callable[[Kept], float]:
    return lambda kept: kept["traffic:ours"][name] / kept["traffic:beside"][name]


def _lead(kept: Kept) -> float:
    return min(
        kept["efficiency:sweepery"][str(length)] / kept[f"efficiency:{peer}"][str(length)]
        for peer in ("ray", "parsl", "celery")
        for length in LENGTHS
    )


def _status(kept: Kept) -> float:
    return kept["status:10m"]["command_seconds"] / kept["status:100"]["command_seconds"]


def _largest_process(kept: Kept) -> float:
    large = [each for name, each in kept.measured.items() if name.partition(":")[2] in LARGE]
    if not large:
        raise AbsentError("not measured")
    return max(value for each in large for name, value in each.items() if name.endswith("peak_bytes"))


def longest_lua(kept: Kept) -> tuple[float, str, str]:
    """Its seconds, its operation, and the measure in which it was called."""
    calls = [
        (each["lua_seconds"], each["lua_operation"], name)
        for name, each in kept.measured.items()
        if "lua_seconds" in each
    ]
    if not calls:
        raise AbsentError("not measured")
    return max(calls)


_DISTRIBUTED = [f"noops:{name}" for name in ("ray", "parsl", "dask", "celery")]
_SUBMISSIONS = [f"{shape}_{step}" for shape in ("grid", "axis") for step in ("new", "extend")]
_SIMULATED = "workers:simulated"

TARGETS = [
    Target("No-op points a second, over joblib's", _rate_over("noops:sweepery", "noops:joblib"), times, least=1),
    Target(
        "No-op points a second, over the best of Ray, Parsl, Dask and Celery",
        _rate_over("noops:sweepery", *_DISTRIBUTED),
        times,
        least=100,
    ),
    Target(
        "No-op points a second, over `multiprocessing.Pool`'s",
        _rate_over("noops:sweepery", "noops:pool"),
        times,
        least=0.5,
    ),
    Target("Efficiency at 100 µs", _figure("efficiency:sweepery", "0.0001"), number, least=0.9),
    Target("Efficiency at 1 ms", _figure("efficiency:sweepery", "0.001"), number, least=0.93),
    Target("Efficiency at 10 ms", _figure("efficiency:sweepery", "0.01"), number, least=0.97),
    Target("Efficiency at 100 ms", _figure("efficiency:sweepery", "0.1"), number, least=0.97),
    Target("Efficiency over the best of Ray, Parsl and Celery, at the worst length", _lead, times, least=1),
    Target("No-ops with `stack=1`, over Celery's rate", _rate_over("stack:sweepery", "noops:celery"), times, least=0.8),
    Target("A point of `isolate=True` with NumPy", _figure("isolate:sweepery", "seconds_a_point"), seconds, most=0.005),
    Target(
        "`true` commands, over HyperQueue's rate", _rate_over("command:sweepery", "command:hyperqueue"), times, least=2
    ),
    Target(
        "`true` commands, over `xargs -P2`'s rate", _rate_over("command:sweepery", "command:xargs"), times, least=0.9
    ),
    *(
        Target(
            f"Durations spread over 1000x, {order}: makespan over greedy",
            _figure("spread:sweepery", order),
            times,
            most=1.1,
        )
        for order in ("random", "rising", "falling")
    ),
    Target(
        "Chains of two commands, over Snakemake's rate",
        _rate_over("stages:commands", "stages:snakemake"),
        times,
        least=10,
    ),
    Target(
        "Two chained stages of no-ops: points a second", _figure("stages:no-ops", "per_second"), number, least=20_000
    ),
    Target("Submitting a stage over 1 million points: time", _figure("stages:million", "seconds"), seconds, most=2),
    Target("Submitting a stage over 1 million points: memory", _figure("stages:million", "bytes"), size, most=200e6),
    Target(
        "Its longest Lua call, also as all start over", _figure("stages:million", "lua_seconds"), seconds, most=0.05
    ),
    Target("A warm Octave or R point that does nothing", _figure("scripts", "plain.m", "plain.R"), seconds, most=0.005),
    Target("The same with a fork for each point", _figure("scripts", "forked.m", "forked.R"), seconds, most=0.005),
    Target("MPI jobs of 1 to 8 ranks: cores booked while work waits", _figure("mixed", "booked"), percent, least=0.9),
    Target("A claim among 8,000 sizes, over one among 4", _many_over_few("sizes", "seconds"), times, most=SAME),
    Target("An MPI point, over a bare `mpirun`", _ratio("mpi", "seconds", "bare_seconds"), times, most=1.2),
    Target(
        "An mpi4py function, over a bare `mpirun` of Python",
        _ratio("mpi", "function_seconds", "bare_function_seconds"),
        times,
        most=1.2,
    ),
    Target("A 100 MB constant: copies stored", _ratio("constant", "stored_bytes", "bytes"), number, most=1.05),
    Target("A 100 MB constant: fetches a worker", _figure("constant", "fetches_a_worker"), number, most=1.05),
    Target("A 100 MB constant: largest worker process", _figure("constant", "worker_peak_bytes"), size, most=500e6),
    Target(
        "Submitting or extending 10 million points: time",
        _figure("submit", *(f"{each}_seconds" for each in _SUBMISSIONS)),
        seconds,
        most=1,
    ),
    Target(
        "Submitting or extending 10 million points: memory",
        _figure("submit", *(f"{each}_bytes" for each in _SUBMISSIONS)),
        size,
        most=100e6,
    ),
    Target("Redis memory a float result, at 1 million", _figure("growth:1m", "redis_bytes_a_point"), size, most=48),
    Target("`status` at 10 million points, over its time at 100", _status, times, most=SAME),
    Target(
        "1 million results to a DataFrame, over pandas' time",
        _ratio("dataframe:1m", "seconds", "pandas_seconds"),
        times,
        most=2,
    ),
    Target(
        "`results -o FILE` at 10 million: largest process",
        _figure("results:10m", "csv_peak_bytes", "parquet_peak_bytes"),
        size,
        most=500e6,
    ),
    Target("Collation at 10 million: largest process", _figure("growth:10m", "worker_peak_bytes"), size, most=500e6),
    Target("Large results: largest process, of all that were measured", _largest_process, size, most=500e6),
    Target("`sweepery --help`", _figure("startup", "help_seconds"), seconds, most=0.2),
    Target("A cold `run` of 10 points", _figure("startup", "run_seconds"), seconds, most=3),
    Target("A cold `run`, over the first release's", _over_earlier("run_seconds"), times, most=0.5),
    Target(
        "Redis CPU for a one-second point, over the first release's",
        _over_earlier("point_cpu_seconds"),
        times,
        most=0.2,
    ),
    Target(
        "Redis CPU for an idle worker, over the first release's", _over_earlier("idle_cpu_seconds"), times, most=0.333
    ),
    Target(
        "Connections of a worker", _figure("traffic:ours", "narrow_connections", "wide_connections"), number, most=5
    ),
    Target("100,000 slots at 60 s a point: share busy", _figure("crowd:minutes", "busy_share"), percent, least=0.95),
    Target("5,000 slots at 1 s a point: share busy", _figure("crowd:seconds", "busy_share"), percent, least=0.95),
    Target(
        "Leases that they lose, with a rush and a restart",
        lambda kept: kept["crowd:minutes"]["lost"] + kept["crowd:seconds"]["lost"],
        number,
        most=0,
    ),
    Target("An idle one-slot pilot: PSS", _figure("pilot", "pss_bytes", "fresh_pss_bytes"), size, most=120e6),
    Target("An idle one-slot pilot: share of a core", _figure("pilot", "cores"), percent, most=0.005),
    Target("Tenfold points: time a point", _growth("growth", "seconds", "collation_seconds"), times, most=SAME),
    Target(
        "Tenfold points: time a row of `results`",
        _growth("results", "csv_seconds", "parquet_seconds"),
        times,
        most=SAME,
    ),
    Target(
        "Tenfold points: memory a point",
        _growth("growth", "redis_bytes_a_point", "worker_peak_bytes"),
        times,
        most=SAME,
    ),
    Target(
        "Tenfold batches: time a batch", _many_over_few("batches", "submit_seconds", "run_seconds"), times, most=SAME
    ),
    Target("Tenfold batches: Redis memory a batch", _many_over_few("batches", "redis_bytes"), times, most=SAME),
    Target(
        "Tenfold workers: Redis CPU a heartbeat and a point",
        _many_over_few(_SIMULATED, "beat_cpu_seconds", "point_cpu_seconds"),
        times,
        most=SAME,
    ),
    Target(
        "Tenfold workers: what one more worker reads", _many_over_few(_SIMULATED, "newcomer_bytes"), times, most=SAME
    ),
    Target("A call of `report`", _figure("reports", "long_call_seconds", "short_call_seconds"), seconds, most=50e-6),
    Target(
        "1 million reports to a DataFrame",
        _figure("reports", "long_read_seconds", "short_read_seconds"),
        seconds,
        most=1,
    ),
    Target(
        "No-op TPE trials a second, over Optuna's with its journal file",
        _ratio("trials", "per_second", "optuna_per_second"),
        times,
        least=1,
    ),
    Target(
        "A search's best value on 2 slots, over sequential Optuna's", _figure("quality", "few_ratio"), times, most=SAME
    ),
    Target("The same on 32 slots, over Optuna's on 32 processes", _figure("quality", "many_ratio"), times, most=SAME),
    Target("A search of 5 s trials on 32 slots: slots busy", _figure("busy", "share"), percent, least=0.95),
    Target("ASHA on a neural network: share of the steps", _figure("asha", "steps_share"), percent, most=1 / 3),
    Target(
        "ASHA: its best loss behind the full sweep's, in standard deviations", _figure("asha", "gap"), number, most=1
    ),
    Target(
        "A report that is judged among 10,000 trials",
        _figure("verdicts", "many_asha_seconds", "many_percentile_seconds"),
        seconds,
        most=0.002,
    ),
    Target(
        "A page of the monitor, on 10,000 trials or 1 million reports",
        _figure("pages", "search_seconds", "search_point_seconds", "long_seconds", "long_point_seconds"),
        seconds,
        most=1,
    ),
    Target("The longest Lua call", lambda kept: longest_lua(kept)[0], seconds, most=0.05),
]


def judged(kept: Kept) -> str:
    rows = [target.row(kept) for target in TARGETS]
    if any(each["quick"] for each in kept.measured.values()):
        rows = [(*row[:3], "") for row in rows]  # the targets are for the full sizes
    return table(("Measure", "Target", "Measured", "Verdict"), rows)
