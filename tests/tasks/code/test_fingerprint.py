import json
import os
import shutil
import sys
from pathlib import Path

import msgpack
import pytest

import sweepery
from sweepery.tasks.code.fingerprint import callable_digest, changes, fingerprint
from sweepery.tasks.code.loading import load_function

SIM = '''
import argparse, collections, contextlib, dataclasses, enum, functools, importlib, logging, sqlite3, threading, typing
from random import gauss
import util, pkg.deep

log = logging.getLogger(__name__)
LOCK = threading.Lock()
DATABASE = sqlite3.connect(":memory:", timeout=1)
SCALE = 2
NAMES = {"a", "b", "c", "d"}
ORDER = {"x": 1, "y": 2}
AXIS = [1, 2, 3]
args = argparse.Namespace(gain=3, workers=2)
_cache = {0: 1}
RULES = {"up": lambda x: x + 1, "down": lambda x: x - 1}

def times(factor):
    def decorate(function):
        @functools.wraps(function)
        def wrapper(x):
            return factor * function(x)
        return wrapper
    return decorate

@times(3)
def decorated(x):
    return x + 10

@functools.lru_cache(maxsize=8)
def cached(x):
    return x + 20

@contextlib.contextmanager
def managed():
    yield 30

@functools.singledispatch
def generic(x):
    return 0

@generic.register(int)
def _(x):
    return 40

def remembered(x):
    if x not in _cache:
        _cache[x] = x * x
    return _cache[x]

class Colour(enum.Enum):
    RED = 50

class Pair(typing.NamedTuple):
    left: int = 60

@dataclasses.dataclass
class Settings:
    rate: float = 0.5
    tags: list = dataclasses.field(default_factory=list)

class Base:
    def inherited(self):
        return 70

class Model(Base):
    """A model."""
    size = 80
    def __init__(self, weight):
        self.weight = weight
    def __call__(self, x):
        return self.weight * x + super().inherited()
    @property
    def area(self):
        return 90
    @functools.cached_property
    def volume(self):
        return 100

model = Model(7)
bound = functools.partial(pow, exp=2)

def unreached():
    return 110

def f(x, shift=SCALE):
    """Says what it does."""
    import lazy
    from pkg import late
    log.debug(f"{x!r:>{shift}} in {__name__}")  # a comment
    with LOCK, managed():
        total = [decorated(x), cached(x), generic(x), remembered(x), model(x), model.volume, bound(x)]
    total += [Colour.RED, Pair(), Settings(), sorted(NAMES), ORDER, DATABASE, gauss(0, 1), args.gain]
    return total, RULES["up"](x), [util.helper(y) for y in (1, 2)], pkg.deep.g(), lazy.g(), late.g(), plugin("a")

def plugin(name):
    return importlib.import_module(f"plugins.{name}").VALUE
'''
FILES = {
    "sim.py": SIM,
    "util.py": "OFFSET = 120\ndef helper(x):\n    return x + OFFSET\ndef other():\n    return 130\n",
    "lazy.py": "def g():\n    return 140\ndef other():\n    return 150\n",
    "pkg/__init__.py": "",
    "pkg/deep.py": "def g():\n    from .inner import VALUE\n    return VALUE\n",
    "pkg/inner.py": "VALUE = 160\n",
    "pkg/late.py": "def g():\n    return 170\n",
    "plugins/a.py": "VALUE = 180\n",
}


@pytest.fixture
def after_edit(project, here):
    def changed(old, new):
        assert sum(text.count(old) for text in FILES.values()) == 1
        project.write(FILES)
        before = fingerprint({"function": load_function("sim.py:f")})
        here()
        project.write({name: text.replace(old, new) for name, text in FILES.items()})
        after = fingerprint({"function": load_function("sim.py:f")})
        found = changes(before.parts, after.parts)
        assert bool(found) == (before.digest != after.digest)
        return found

    return changed


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("SCALE = 2", "SCALE = 2.0", "function sim.f"),
        ('"c", "d"', '"c", "e"', "global sim.NAMES"),
        ('"x": 1, "y": 2', '"y": 2, "x": 1', "global sim.ORDER"),
        ("gain=3", "gain=4", "global sim.args.gain"),
        ("{0: 1}", "{0: 2}", "global sim._cache"),
        ("timeout=1", "timeout=2", "global sim.DATABASE"),
        ("x - 1}", "x - 2}", "function sim.<lambda> (2)"),
        ("@times(3)", "@times(4)", "function sim.times.<locals>.decorate.<locals>.wrapper"),
        ("x + 10", "x + 11", "function sim.decorated"),
        ("x + 20", "x + 21", "function sim.cached"),
        ("yield 30", "yield 31", "function sim.managed"),
        ("return 40", "return 41", "function sim._"),
        ("RED = 50", "RED = 51", "class sim.Colour"),
        ("int = 60", "int = 61", "class sim.Pair"),
        ("float = 0.5", "float = 0.6", "class sim.Settings"),
        ("return 70", "return 71", "function sim.Base.inherited"),
        ("size = 80", "size = 81", "class sim.Model"),
        ("return 90", "return 91", "function sim.Model.area"),
        ("return 100", "return 101", "function sim.Model.volume"),
        ("Model(7)", "Model(8)", "global sim.model"),
        ("exp=2", "exp=3", "global sim.bound"),
        ("import gauss", "import uniform as gauss", "global sim.gauss"),
        ("OFFSET = 120", "OFFSET = 121", "global util.OFFSET"),
        ("x + OFFSET", "x - OFFSET", "function util.helper"),
        ("return 140", "return 141", "function lazy.g"),
        ("VALUE = 160", "VALUE = 161", "global pkg.inner.VALUE"),
        ("return 170", "return 171", "function pkg.late.g"),
        ("VALUE = 180", "VALUE = 181", "module plugins.a"),
    ],
)
def test_a_change_in_reached_code_is_named(after_edit, old, new, part):
    assert after_edit(old, new) == [f"{part} changed"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("# a comment", "# another\n\n\n"),
        ('    """Says what it does."""\n', ""),
        ("A model.", "The model."),
        ("return x + 10", "return (\n  x\n  + 0xA\n)"),
        ("return 110", "return 111"),
        ("return 130", "return 131"),
        ("return 150", "return 151"),
        ("[1, 2, 3]", "[1, 2, 3, 4]"),
        ("workers=2", "workers=8"),
        ("maxsize=8", "maxsize=None"),
    ],
)
def test_other_edits_are_not_changes(after_edit, old, new):
    assert after_edit(old, new) == []


def test_calling_the_function_first_is_not_a_change(project, here):
    project.write(FILES)
    function = load_function("sim.py:f")
    before = fingerprint({"function": function})
    assert "lazy" not in sys.modules
    function(5)
    assert fingerprint({"function": function}) == before


def test_a_cache_that_starts_from_data_counts_by_value(project, here):
    project.write({"sim.py": "cache = dict(a=open('data').read())\ndef f(x):\n    return cache.setdefault(x, 0)"})
    found = []
    for content in "12":
        project.write({"data": content})
        found.append(fingerprint({"function": load_function("sim.py:f")}).parts)
        here()
    assert changes(*found) == ["global sim.cache changed"]


def test_the_state_of_a_librarys_generator_is_not_code():
    text = "from numpy.random import normal\nfrom random import random\ndef f(): return normal() + random()"
    before = callable_digest(function := made(text))
    function()
    assert callable_digest(function) == before


def test_the_digest_is_the_same_run_imported_or_loaded_under_any_hash_seed(project):
    project.write(FILES | {"sim.py": SIM + "if __name__ == '__main__':\n    import kit; kit.show(f)"})
    loaded = "import kit, sweepery.tasks.code.loading as l; kit.show(l.load_function('sim.py:f'))"
    ways = [["sim.py"], ["-m", "sim"], ["-c", "import kit, sim; kit.show(sim.f)"], ["-P", "-c", loaded]]
    first, *others = (json.loads(project.python(*way, PYTHONHASHSEED=str(seed))) for seed, way in enumerate(ways))
    assert others == [first] * 3
    assert first[2] == str(project.folder.resolve() / "sim.py")


def other_pythons():
    found = {f"3.{minor}": shutil.which(f"python3.{minor}") for minor in range(11, 15)}
    versions = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv") / "versions"
    found = {version: path for version, path in found.items() if path and "shims" not in path}
    found |= {path.parts[-3][:4]: str(path) for path in versions.glob("3.1[1-4].*/bin/python")}
    return [path for version, path in sorted(found.items()) if version != "{}.{}".format(*sys.version_info)]


def test_the_digest_is_the_same_in_every_python_and_release(project):
    project.write(FILES)
    library = Path(project.environment["PYTHONPATH"])
    for module in (sweepery, msgpack, __import__("cloudpickle")):
        (library / module.__name__).symlink_to(Path(module.__file__).parent)
    for python in [sys.executable, *other_pythons()]:
        shown = project.python("-B", "-c", "import kit, sim; kit.show(sim.f)", executable=python)
        assert json.loads(shown)[0] == "daa6adb63dc9", python  # stored batches hold such digests


def test_the_code_in_memory_counts_and_not_the_edited_file(project, here):
    project.write({"sim.py": "def f(x):\n    return x + 1\n"})
    function = load_function("sim.py:f")
    project.write({"sim.py": "def f(x):\n    return x + 2\n"})
    old = fingerprint({"function": function})
    here()
    assert changes(old.parts, fingerprint({"function": load_function("sim.py:f")}).parts) == ["function sim.f changed"]


def test_a_later_edit_does_not_change_the_fingerprint_of_loaded_code(project, here):
    project.write({"sim.py": "def f(x):\n    return x + 1\n"})
    function = load_function("sim.py:f")
    before = fingerprint({"function": function})
    project.write({"sim.py": "def f(x:\n"})
    assert fingerprint({"function": function}) == before


def made(text):
    exec(text, namespace := {})
    return namespace["f"]


def test_code_without_source_counts_by_its_instructions():
    plain = callable_digest(made("def f(x):\n  return [x + y for y in {1, 2}] if x else 0"))
    spread = "def f(x):\n  'Doc.'\n  # note\n  return [x +\n y for y in {1, 2}] if x else 0"
    assert callable_digest(made(spread)) == plain
    assert callable_digest(made("def f(x):\n  return [x + y for y in {1, 3}] if x else 0")) != plain
    assert callable_digest(made("def f(x):\n  return [x + y for y in {1, 2}] if not x else 0")) != plain


@pytest.mark.parametrize(
    "template",
    [
        "def g(): return {}\ndef f(name): return globals()[name]()",
        "K = {}\ndef f(): return eval('K')",
        "def make(k):\n  return lambda: k\nf = make({})",
        "import numpy\nA = numpy.zeros(10**5); A[777] = {}\ndef f(): return A",
        "import numpy\nA = numpy.array([lambda: {}, None])\ndef f(): return A",
        "def f(): return f.count\nf.count = {}",
        "class C:\n  def __call__(self): return {}\nf = C()",
        "class C:\n  def m(self): return self.k\nc = C(); c.k = {}; c.me = c; f = c.m",
        "def f():\n  class Inner:\n    k = K\n  return Inner\nK = {}",
        "K = {}\ndef f(frame): return frame.query('a < @K')",
        "import sys\ndef g(): return {}\ndef f(name): return getattr(sys.modules[__name__], name)()",
        "cache = dict(a={})\ndef f(): return cache['a']",
    ],
)
def test_less_direct_ways_to_a_value_are_followed(template):
    one, again, two = (callable_digest(made(template.format(value))) for value in (1, 1, 2))
    assert one == again != two


def test_an_object_with_parts_counts_as_those_parts():
    class Task:
        def __init__(self, function, cores):
            self.function, self.cores = function, cores

        def _sweepery_parts(self):
            return {"function": self.function}

    one, two = made("def f(): return 1"), made("def f(): return 2")
    digests = [fingerprint({"function": Task(*each)}).digest for each in [(one, 1), (one, 8), (two, 1)]]
    assert digests[0] == digests[1] != digests[2]


def test_changes_names_what_came_and_went():
    old = fingerprint({"function": made("A = 1\ndef f(): return A")}, {"seed": "1"})
    new = fingerprint({"function": made("B = 1\ndef f(): return B"), "before": None}, {"seed": "2"})
    expected = ["function f changed", "seed changed", "global B is new", "global A is no longer used"]
    assert changes(old.parts, new.parts) == expected
