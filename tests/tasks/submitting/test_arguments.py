"""An argument arrives as it was given, and equal arguments are one point."""

import importlib.util
import json

import pytest

import sweepery

# For each case: a value, a value that differs from it, and what the function looks at. The script makes them anew in
# each run, so nothing that depends on the process may count.
CASES = {
    "numpy and pandas": (
        "import collections, numpy as np, pandas as pd",
        """
        "fortran order": (np.asfortranarray(np.eye(2)), np.eye(3), lambda x: (x.flags.f_contiguous, x.flags.writeable)),
        "masked": (np.ma.array([1, 2], mask=[0, 1]), np.ma.array([1, 2]), lambda x: x.sum()),
        "records": (np.rec.array([(1, 2.0)], names="a,b"), np.rec.array([(1, 3.0)], names="a,b"), lambda x: x.b),
        "dtype": (np.dtype("f4"), np.float32, repr),
        "generator": (np.random.default_rng(1), np.random.default_rng(2), lambda x: x.random()),
        "polynomial": (np.polynomial.Polynomial([1, 2]), np.poly1d([1, 2]), lambda x: x(3)),
        "bytearray": ((bytearray(b"a"),), (b"a",), repr),
        "defaultdict": (collections.defaultdict(list), collections.defaultdict(int), lambda x: x[1]),
        "frame": (pd.DataFrame({"a": pd.Categorical(["x"])}), pd.DataFrame({"a": ["x"]}), lambda x: x.dtypes.a),
        "index": (pd.date_range("2020", periods=2, tz="UTC"), pd.date_range("2020", periods=2), repr),
        "timestamp": (pd.Timestamp("2020", tz="Europe/Rome"), pd.Timestamp("2020"), repr),
        """,
    ),
    "scipy": (
        "import numpy as np, scipy.interpolate as si, scipy.sparse as sp, scipy.spatial as sx, scipy.stats as st",
        """
        "frozen": (st.norm(3, 2), st.norm(3, 1), lambda x: (np.random.seed(1), x.rvs())),
        "discrete": (st.poisson(3), st.poisson(4), lambda x: (np.random.seed(1), x.rvs(5))),
        "joint": (st.multivariate_normal([0]), st.multivariate_normal([1]), lambda x: (np.random.seed(1), x.rvs())),
        "family": (st.gamma, st.beta, lambda x: (np.random.seed(1), x.rvs(2))),
        "sparse": (sp.csr_array(np.eye(2)), sp.csr_array(2 * np.eye(2)), lambda x: x.toarray()),
        "spline": (si.CubicSpline([0, 1], [0, 1]), si.CubicSpline([0, 1], [0, 2]), lambda x: x(0.5)),
        "tree": (sx.KDTree(np.eye(20)), sx.KDTree(np.eye(3)), lambda x: x.query(np.ones(20))),
        """,
    ),
    "torch": (
        "import torch; torch.manual_seed(0); torch.set_default_dtype(torch.float64)",
        """
        "tensor": (torch.ones(2), torch.ones(2).float(), lambda x: (x, torch.ones(1).dtype)),
        "view": (torch.arange(9)[::3], torch.arange(3), repr),
        "bfloat": (torch.ones(2, dtype=torch.bfloat16), torch.zeros(2, dtype=torch.bfloat16), repr),
        "sparse": (torch.eye(2).to_sparse(), torch.eye(3).to_sparse(), lambda x: x.to_dense()),
        "module": (torch.nn.Linear(2, 1), torch.nn.Linear(2, 1), lambda x: x(torch.ones(2)).item()),
        "state": (torch.nn.Linear(2, 1).state_dict(), torch.nn.Linear(2, 1).state_dict(), repr),
        "distribution": (torch.distributions.Normal(0, 1), torch.distributions.Normal(0, 2), repr),
        "optimiser": (torch.optim.Adam, torch.optim.SGD, repr),
        "activation": (torch.relu, torch.nn.functional.gelu, lambda x: x(-torch.ones(1))),
        "device": ((torch.device("cpu"), torch.float16), (torch.device("cpu"), torch.float32), repr),
        """,
    ),
    "numba and pint": (
        "import numba, pint; units = pint.UnitRegistry(); units.define('smoot = 1.7018 m')",
        """
        "jitted": (numba.njit(lambda n: n + 1), numba.njit(lambda n: n + 2), lambda x: x(1)),
        "quantity": (2 * units.smoot, 2 * units.m, lambda x: (x + 1 * units.m).to("m").magnitude),
        "unit": (units.km, units.m, lambda x: (3 * x / units.s).to_base_units().magnitude),
        """,
    ),
    "configs": (
        "import argparse, attrs, enum, os, pydantic; from omegaconf import OmegaConf; os.environ['WHO'] = 'me'\n"
        "class Mode(enum.Enum): FAST, SLOW = 1, 2\n"
        "class Model(pydantic.BaseModel): n: int = 1; tags: set[str] = {'a', 'b', 'c'}\n"
        "@attrs.frozen(cache_hash=True)\nclass Layer: width: int = attrs.field(converter=lambda n: 2 * n)",
        """
        "enum": (Mode.FAST, Mode.SLOW, lambda x: x is Mode.FAST),
        "pydantic": (Model(n=2), Model(n=3), lambda x: (isinstance(x, Model), x.model_dump(exclude_unset=True))),
        "attrs": (Layer(1), Layer(2), lambda x: (x, x == Layer(1), x in {Layer(1)})),
        "environment": (OmegaConf.create({"a": "${oc.env:WHO}"}), OmegaConf.create({"a": "you"}), lambda x: x.a),
        "node": (OmegaConf.create({"a": 1, "n": {"b": "${a}"}}).n, OmegaConf.create({"b": 2}), lambda x: x.b),
        "namespace": (argparse.Namespace(b=1, a=2), argparse.Namespace(b=1), repr),
        """,
    ),
}
SCRIPT = """
import json, sys, sweepery
from sweepery.tasks.code.identity import digest
{imports}
cases = {{{cases}}}
LOOKS = {{name: look for name, (_, _, look) in cases.items()}}

@sweepery.App().task(name=sys.argv[1])
def look(case, x):
    return repr(LOOKS[case](x))

rows = [{{"case": name, "x": each[0]}} for name, each in cases.items()]
seen = look.sweep(rows).wait().values()
digests = {{name: [digest(x) for x in each[:2]] for name, each in cases.items()}}
print(json.dumps({{
    "on a worker": dict(zip(cases, seen)),
    "directly": {{row["case"]: look(**row) for row in rows}},
    "confused": [name for name, (one, other) in digests.items() if one == other],
}}))
"""


@pytest.mark.parametrize("library", CASES)
def test_a_worker_sees_what_a_direct_call_sees_and_a_second_run_adds_nothing(pool, tmp_path, library):
    if library == "torch" and not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    imports, cases = CASES[library]
    script = pool.write(f"{tmp_path.name}.py", SCRIPT.format(imports=imports, cases=cases))
    first, second = (pool.run("python", script, tmp_path.name) for _ in range(2))
    found = json.loads(first.stdout)
    assert found["on a worker"] == found["directly"] != {}
    assert found["confused"] == []
    assert " points, 0 new" in second.stderr
    assert "warning" not in first.stderr + second.stderr


@pytest.fixture
def echo(pool, tmp_path):
    return pool.app.task(lambda **given: repr(given)).options(name=tmp_path.name)


def test_a_frozen_distribution_follows_the_seed(pool, tmp_path):
    from scipy import stats

    task = pool.app.task(lambda law: float(law.rvs())).options(repeat=3)
    one, other = (task.options(name=tmp_path.name + each).sweep(law=stats.norm(3, 2)).wait().values() for each in "ab")
    assert len(set(one)) == 3
    assert one == other


def test_equal_dicts_each_arrive_in_their_own_order(echo):
    given = {"a": {"x": 1, "y": 2}, "b": {"y": 2, "x": 1}}
    assert echo.sweep(**given).wait().values() == [repr(given)]


@pytest.mark.parametrize("wrap", [lambda steps: steps, lambda steps: (1, {"inner": steps})], ids=["top", "nested"])
def test_a_dict_in_another_order_is_the_old_point_with_a_word(echo, capsys, wrap):
    for _ in range(2):
        echo.sweep(steps=wrap({"add": 2, "mul": 5}))
    assert "warning" not in capsys.readouterr().err
    echo.sweep(steps=wrap({"mul": 5, "add": 2}))
    said = capsys.readouterr().err
    assert "0 new" in said
    assert "steps has its keys in another order than the batch's point, which has ['add', 'mul']" in said


def test_repeats_that_would_share_a_generators_draws_are_warned_of(echo, capsys):
    import numpy as np

    echo.options(repeat=2).sweep(rng=np.random.default_rng(1))
    assert "rng holds a random generator" in capsys.readouterr().err


def test_what_cannot_be_sent_is_named(echo):
    with open(__file__, "rb", buffering=0) as file, pytest.raises(sweepery.InputError, match=r"'data' .*FileIO"):
        echo.sweep(data={"source": file})


def test_a_librarys_precision_reaches_the_worker_and_is_code(pool, tmp_path):
    import decimal

    task = pool.app.task(lambda n: str(1 / decimal.Decimal(n))).options(name=tmp_path.name)
    with decimal.localcontext(prec=4):
        assert task.sweep(n=3).wait().values() == ["0.3333"]
    with pytest.raises(sweepery.CodeChangedError, match="decimal's precision"):
        task.sweep(n=3)
