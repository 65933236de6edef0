"""Which changes of the user's variables are named. The modules are run in this process, as a runner would."""

import importlib.util
import sys
import textwrap

import pytest

from sweepery.workers.runner.leftovers.leaks import Leaks

needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")


@pytest.fixture
def findings_of(tmp_path, monkeypatch):
    def run(source, *, isolated=False):
        (path := tmp_path / "sim.py").write_text(textwrap.dedent(source).replace(";;", "\n"))
        spec = importlib.util.spec_from_file_location("sim", path)
        monkeypatch.setitem(sys.modules, "sim", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        found = []
        leaks = Leaks(found.append, {"function": module.f}, isolated=isolated)
        leaks.watch({"sim": vars(module)})
        for x in (1, 2, 3, 1):
            module.f(x)
            leaks.check({"x": x})
            leaks.check_data()
        return found

    return run


LEAKS = {
    "a key": ("sim.A", "A = {'gain': 1};;def f(x):;; if x == 2: A['gain'] = 10"),
    "a new key": ("sim.A", "A = {};;def f(x):;; if x == 2: A['fast'] = True;; return A.get('fast')"),
    "a key through an alias": ("sim.A", "A = {'a': {'b': 1}};;def f(x):;; s = A['a'];; if x == 2: s['b'] = 2"),
    "a key beside one that is overwritten": ("sim.A", "A = {};;def f(x):;; A['x'] = x;; if x == 2: A['y'] = 1"),
    "a global": ("sim.A", "A = None;;def f(x):;; global A;; if x == 2: A = 'fast'"),
    "a counter": ("sim.A", "A = 0;;def f(x):;; global A;; A += 1"),
    "a global that is read first": ("sim.A", "A = 0;;def f(x):;; global A;; y = A + 1;; A = x"),
    "a global that is swapped": ("sim.A", "A = 0;;def f(x):;; global A;; y = A;; A = x;; return y"),
    "a global that a helper reads first": ("sim.A", "A = 0;;def g(): return A;;def f(x):;; global A;; g();; A = x"),
    "a list": ("sim.A", "A = [];;def f(x): A.append(x)"),
    "a set": ("sim.A", "A = set();;def f(x): A.add(x)"),
    "a tally": ("sim.A", "A = {};;def f(x):;; if x not in A: A[x] = 0;; A[x] += 1"),
    "a class attribute": ("sim.C.gain", "class C: gain = 1;;def f(x):;; if x == 2: C.gain = 2"),
    "a list in a class": ("sim.C.seen", "class C: seen = [];;def f(x): C().seen.append(x)"),
    "an attribute": ("sim.c.n", "class C:;; def step(self): self.n += 1;;c = C();;c.n = 0;;def f(x): c.step()"),
    "a slot": ("sim.c.n", "class C: __slots__ = ('n',);;c = C();;c.n = 0;;def f(x): c.n += 1"),
    "a namespace": ("sim.a.lr", "import argparse;;a = argparse.Namespace(lr=1);;def f(x): a.lr *= 2"),
    "a closure": ("n", "def make():;; n = 0;; def f(x):;;  nonlocal n;;  n += 1;; return f;;f = make()"),
    "a helper's default": ("sim.g.acc", "def g(x, acc=[]): acc.append(x);;def f(x): g(x)"),
    "a function's attribute": ("sim.f.calls", "def f(x): f.calls += 1;;f.calls = 0"),
    "an array": ("sim.A", "import numpy;;A = numpy.ones(9);;def f(x): A[3] *= 2"),
    "a shuffled array": ("sim.A", "import numpy;;A = numpy.arange(99);;def f(x): numpy.random.shuffle(A)"),
    "a rebound array": ("sim.A", "import numpy;;A = numpy.ones(9);;def f(x):;; global A;; A = A * 2"),
    "a table": ("sim.A", "import pandas;;A = pandas.DataFrame({'a': [1]});;def f(x): A['a'] += 1"),
    "an iterator": ("sim.A", "import itertools;;A = itertools.count();;def f(x): next(A)"),
    "a library's object": ("sim.A.width", "import textwrap;;A = textwrap.TextWrapper();;def f(x): A.width += 1"),
    "a cached array": (
        "sim.A",
        "import numpy;;A = None;;def f(x):;; global A;; if A is None: A = numpy.ones(3);; a = A;; a *= 2",
    ),
    "a cache without its key": ("sim.A is computed from x", "A = None;;def f(x):;; global A;; if A is None: A = [x]"),
    "a flag under another's guard": ("sim.A", "D = 0;;A = 1;;def f(x):;; global A;; if not D: A = A + 1"),
    "NumPy's Generator": ("generator sim.r", "import numpy;;r = numpy.random.default_rng(7);;def f(x): r.normal()"),
    "a RandomState": ("generator sim.r", "import numpy;;r = numpy.random.RandomState(7);;def f(x): r.rand()"),
    "a Random": ("generator sim.r", "import random;;r = random.Random(7);;def f(x): r.random()"),
    "a distribution's generator": (
        "generator sim.d",
        "from scipy import stats;;d = stats.norm();;d.random_state = 7;;def f(x): d.rvs()",
    ),
    "a Sobol sequence": ("generator sim.s", "from scipy.stats import qmc;;s = qmc.Sobol(1);;def f(x): s.random(1)"),
    "an array in an lru_cache": (
        "sim.g",
        "import functools, numpy;;@functools.cache;;def g(): return numpy.ones(3), 1;;def f(x): g()[0][1] *= 2",
    ),
    "a generator's method": ("generator sim.d", "import random;;d = random.Random(7).random;;def f(x): d()"),
}
HARMLESS = {
    "a dict that is filled once": "A = {};;def f(x):;; if x not in A: A[x] = [x];; return A[x]",
    "an early return": "A = {};;def f(x):;; if x in A: return A[x];; A[x] = x",
    "get": "A = {};;def f(x):;; v = A.get(x);; if v is None: v = A[x] = x",
    "KeyError": "A = {};;def f(x):;; try: return A[x];; except KeyError: A[x] = x",
    "setdefault": "A = {};;def f(x): A.setdefault(x, [])",
    "a cache by name": "CACHE = {};;def f(x): CACHE[x] = x",
    "a lazy global": "A = None;;def f(x):;; global A;; if A is None: A = [1]",
    "a lazy global with or": "A = None;;def f(x):;; global A;; A = A or [1]",
    "a lazy key": "A = {};;def f(x):;; if 'm' not in A: A['m'] = object()",
    "a lazy attribute": "def f(x):;; if not hasattr(f, 'm'): f.m = [1]",
    "a lazy class attribute": "class C:;; m = None;; @classmethod;; def get(cls):;;  if cls.m is None: cls.m = [1]"
    ";;def f(x): C.get()",
    "a flag and its set-up": "R = False;;T = {};;def setup():;; global R;; T['a'] = 1;; R = True"
    ";;def f(x):;; if not R: setup()",
    "a count of loads": "import functools;;L = [];;@functools.cache;;def g(x): L.append(x);;def f(x): g(x)",
    "a cache of one value": "K = V = None;;def f(x):;; global K, V;; if K != x: K, V = x, [x]",
    "a decorator": "def keep(g):;; d = {};; def h(x):;;  if x not in d: d[x] = g(x);; return h;;f = keep(abs)",
    "a cached property": "import functools;;class C:;; @functools.cached_property;; def p(self): return [1]"
    ";;c = C();;def f(x): c.p",
    "a global that each point sets": "A = 0;;def g(): return A;;def f(x):;; global A;; A = x;; return g()",
    "a key that each point sets": "A = {'n': 2};;def f(x):;; n = A['n'];; A['x'] = x;; return g(A);;def g(a): pass",
    "update": "A = {};;def f(x): A.update(x=x)",
    "a helper that always sets it": "A = {};;def setup(x): A['x'] = x;;def f(x): setup(x)",
    "a buffer": "import numpy;;A = numpy.ones(3);;def f(x):;; A[:] = x;; A[0] += 1",
    "a list that is cleared": "A = [];;def f(x):;; A.clear();; A.append(x)",
    "a generator that each point seeds": "import random;;r = random.Random();;def f(x):;; r.seed(x);; r.random()",
    "global generators": "from random import random, gauss;;from numpy.random import rand;;def f(x): rand(), gauss()",
    "a distribution without a generator": "from scipy import stats;;d = stats.norm();;def f(x): d.rvs()",
    "reading an lru_cache": "import functools, numpy;;@functools.lru_cache;;def g(x): return numpy.ones(x)"
    ";;def f(x): g(x) * 2",
    "reading a table": "import pandas;;A = pandas.DataFrame({'a': [1]});;def f(x): A['a'].sum(), A.a, A.loc[0]",
    "a logger": "import logging;;log = logging.getLogger('leaks');;def f(x): log.debug(x)",
    "a warning and a copy": "import copy, warnings;;class C: pass;;def f(x):;; copy.copy(C())"
    ";; with warnings.catch_warnings(record=True): warnings.warn('a')",
    "an enum": "import enum;;class E(enum.Flag): A = 1; B = 2;;def f(x): E.A | E.B",
}


@pytest.mark.parametrize("case", LEAKS)
def test_a_change_that_reaches_later_points_is_named_once(findings_of, case):
    name, source = LEAKS[case]
    (finding,) = findings_of(source)
    assert name in finding


@pytest.mark.parametrize("case", HARMLESS)
def test_a_cache_or_a_variable_that_each_point_overwrites_is_not_named(findings_of, case):
    assert findings_of(HARMLESS[case]) == []


def test_in_isolation_only_a_generator_is_named(findings_of):
    (finding,) = findings_of(
        "import random;;r = random.Random(7);;A = [];;def f(x): A.append(r.random())", isolated=True
    )
    assert "generator sim.r" in finding


@needs_torch
@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("net.weight.data -= 1", "sim.net"),
        ("torch.rand(1, generator=r)", "generator sim.r"),
        ("net.eval(); net.to('cpu')(torch.ones(2))", None),
    ],
)
def test_a_model_or_generator_of_pytorch_is_named_only_if_it_changes(findings_of, body, named):
    found = findings_of(f"import torch;;net = torch.nn.Linear(2, 1);;r = torch.Generator();;def f(x): {body}")
    assert [named in each for each in found] == ([True] if named else [])
