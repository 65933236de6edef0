import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest

from sweepery.tasks.base.blobs import BlobFolder
from sweepery.tasks.code import manifest, package, rebuild, snapshot
from sweepery.tasks.code.loading import load_function
from sweepery.tasks.errors import InputError, SweeperyError

MODEL = """
import functools, threading
LOCK = threading.Lock()
MISSING = object()
SCALE = 1
REGISTRY = {}

def locked(function):
    lock = threading.Lock()
    def wrapper(*arguments):
        with lock:
            return function(*arguments)
    return wrapper

class Body:
    mass = 1
    def weight(self):
        return self.mass * SCALE

@locked
def guarded():
    return GUARDED
GUARDED = 1

def step(x, default=MISSING):
    with LOCK:
        return x * SCALE, default is MISSING
"""


def test_a_runner_has_what_the_submitter_had_in_memory_and_needs_no_file(project):
    script = """
        import kit, model
        from model import LOCK, MISSING, REGISTRY
        open("ran", "a").write("once")
        model.SCALE, model.Body.mass, model.GUARDED = 3, 5, 7
        REGISTRY["k"] = lambda: 11
        def f(x):
            from pkg.late import g
            same = LOCK is model.LOCK, MISSING is model.MISSING, REGISTRY is model.REGISTRY
            return model.step(x), model.Body().weight(), model.guarded(), REGISTRY["k"](), g(), same
        kit.submit(f, 2)
    """
    late = {"pkg/late.py": "from . import other\ndef g(): return other.V", "pkg/other.py": "V = 13"}
    project.write({"model.py": MODEL, "sim.py": script, **late})
    project.python("sim.py")
    project.remove_sources()
    project.write({"model.py": "raise SystemExit('the edited file')"})
    assert project.run() == "((6, True), 15, 7, 11, 13, (True, True, True))"
    assert (project.folder / "ran").read_text() == "once"


@pytest.mark.parametrize("edited", ["def g(): return 2\nclass C: k = 2", "def g(:", "raise SystemExit", None])
def test_a_file_edited_after_its_import_does_not_run(project, edited):
    script = f"""
        import kit, os, front
        os.remove("util.py") if {edited is None} else open("util.py", "w").write({edited!r})
        kit.submit(front.f)
    """
    front = "from util import g, C\ndef f(): return g(), C.k"
    project.write({"util.py": "def g(): return 1\nclass C: k = 1", "front.py": front, "sim.py": script})
    project.python("sim.py")
    assert project.run() == "(1, 1)"


SHAPES = """
import abc, collections, contextlib, dataclasses, enum, functools, random, typing, xml.dom.minidom, kit
from random import random as draw

class Colour(enum.Enum):
    RED = 1
    def twice(self): return 2 * self.value
class Shape(abc.ABC):
    @abc.abstractmethod
    def area(self): ...
@dataclasses.dataclass(frozen=True)
class Square(Shape):
    side: int = 3
    def area(self): return self.side ** 2
    @functools.cached_property
    def edge(self): return 4 * self.side
class Key:
    def __init__(self, name): self.name = name
    def __hash__(self): return salt(self.name)
Pair = collections.namedtuple("Pair", "a b")
def salt(text): return len(text)
TABLE = {Key("k"): Square()}

@functools.cache
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
@functools.singledispatch
def kind(x): return "any"
@kind.register
def _(x: int): return "int"
@contextlib.contextmanager
def five(): yield 5
def counter():
    count = 0
    def up():
        nonlocal count
        count += 1
    return up, lambda: count
up, read = counter()

def f(shape: Shape, transform):
    up()
    random.seed(1)
    with five() as value:
        first = fib(20), kind(1), kind(""), value, read(), draw() == random.Random(1).random()
    second = Colour.RED.twice(), type(shape) is Square, shape.edge, Pair(1, 2), list(TABLE.values()), transform(2)
    return first, second, xml.dom.minidom.parseString("<a/>").firstChild.tagName

kit.submit(f, Square(2), lambda x: fib(x + 8))
"""


@pytest.mark.parametrize("way", ["script", "command", "stdin"])
def test_the_usual_kinds_of_definition_travel(project, way):
    project.write({"sim.py": SHAPES})
    project.python(*{"script": ["sim.py"], "command": ["-c", SHAPES], "stdin": ["-"]}[way], stdin=SHAPES)
    project.remove_sources()
    expected = "((6765, 'int', 'any', 5, 1, True), (2, True, 8, Pair(a=1, b=2), [Square(side=3)], 55), 'a')"
    assert project.run() == expected


def test_a_long_chain_of_calls_travels(project):
    chain = "".join(f"def f{n}(): return f{n + 1}() + 1\n" for n in range(400))
    project.write({"chain.py": chain + "def f400(): return END\nEND = 0"})
    project.python("-c", "import kit, chain; chain.END = 1000; kit.submit(chain.f0)")
    assert project.run() == "1400"


def test_a_point_can_use_every_kind_of_process_pool(project):
    script = """
        import concurrent.futures, multiprocessing, kit, model
        open("ran", "a").write("once")
        model.SCALE = 3
        class Box:
            def __init__(self, value): self.value = value
        def helper(box):
            return Box(model.step(box.value)[0] + 1)
        class Task:
            def __init__(self, function): self.__wrapped__ = function
            def __reduce__(self): return Task, (self.__wrapped__,)
            def __call__(self, x): return self.__wrapped__(x)
        @Task
        def task(x): return x + 1
        def f():
            import joblib
            found = []
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    found += [pool.map(helper, [Box(1)])[0].value, pool.map(model.step, [2])[0][0]]
            with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                found += [pool.submit(helper, Box(1)).result().value, pool.submit(task, 8).result()]
            box, (six, _) = joblib.Parallel(2)([joblib.delayed(helper)(Box(1)), joblib.delayed(model.step)(2)])
            return [*found, box.value, six]
        kit.submit(f)
    """
    project.write({"model.py": MODEL, "sim.py": script})
    project.python("sim.py")
    project.write({"model.py": "raise SystemExit('the edited file')"})
    assert project.run() == "[4, 6, 4, 6, 4, 6, 4, 9, 4, 6]"
    assert (project.folder / "ran").read_text() == "once"


def test_a_result_comes_back_as_the_scripts_own_class_and_leaves_it_alone(project):
    script = """
        import dataclasses, sys, kit
        UNIT = 1
        @dataclasses.dataclass
        class Result:
            value: int
            def scaled(self): return self.value * UNIT
        def f(): return Result(2)
        if sys.argv[1] == "submit":
            kit.submit(f)
        else:
            UNIT = 10
            print(kit.result() == Result(2), kit.result().scaled())
    """
    project.write({"sim.py": script})
    project.python("sim.py", "submit")
    project.run()
    assert project.python("sim.py", "read") == "True 20"
    assert project.python("-P", "-c", "import kit; print(kit.result().scaled())") == "2"


def test_a_traceback_shows_the_submitted_lines_under_the_original_paths(project):
    script = "import kit, util\ndef f():\n    return util.g() + 1\nkit.submit(f)"
    project.write({"util.py": "def g():\n    raise ValueError(__file__)", "sim.py": script})
    project.python("sim.py")
    project.remove_sources()
    shown = project.run(fails=True)
    assert f'"{project.folder}/sim.py", line 3, in f\n    return util.g() + 1' in shown
    assert f"line 2, in g\n    raise ValueError(__file__)\nValueError: {project.folder}/util.py" in shown


def test_a_notebook_cell_run_again_takes_effect(project):
    cells = [
        "import kit",
        "import math\ndef helper(x):\n    return math.floor(x) + 1",
        "def f():\n    import multiprocessing as m\n    with m.get_context('spawn').Pool(1) as pool:\n"
        "        raise ValueError(pool.map(helper, [1]))",
        "kit.show(f)",
        "def helper(x):\n    # again\n    return math.floor(x)+1",
        "kit.show(f)",
        "def helper(x):\n    return math.floor(x) + 2",
        "kit.show(f); kit.submit(f)",
    ]
    shell = "from IPython.core.interactiveshell import InteractiveShell as S\nshell = S.instance()\n"
    driver = f"{shell}for cell in {cells!r}: shell.run_cell(cell, store_history=True).raise_error()"
    shown = project.python("-c", driver, IPYTHONDIR=str(project.folder / "ipython"))
    first, same, changed = map(json.loads, shown.splitlines())
    assert first == same
    assert [name for name in first[1] if first[1][name] != changed[1][name]] == ["function helper"]
    assert first[2] == "interactive"
    assert "raise ValueError(pool.map(helper, [1]))\nValueError: [3]" in project.run(fails=True)


def test_data_files_stay_where_they_are(project):
    reader = """
        import importlib.resources, pathlib, pkgutil
        def f():
            beside = pathlib.Path(__file__).with_name("data.txt").read_text()
            return beside, importlib.resources.files("pkg").joinpath("data.txt").read_text(), pkgutil.get_data("pkg", "data.txt")
    """  # noqa: E501
    project.write({"pkg/__init__.py": reader, "pkg/data.txt": "x"})
    project.python("-c", "import kit, pkg; kit.submit(pkg.f)")
    project.remove_sources()
    assert project.run() == "('x', 'x', b'x')"


def test_a_module_that_only_workers_can_import_is_stored_as_text(project):
    gpu = "import os, util\nassert os.path.exists('device')\nV = util.V"
    project.write({"gpu.py": gpu, "util.py": "V = 4"})
    project.python("-c", "import kit\ndef f():\n  import gpu\n  return gpu.V\nkit.submit(f)")
    project.remove_sources()
    project.write({"device": ""})
    assert project.run() == "4"


def test_importing_the_main_script_by_name_does_not_run_it(project):
    script = "import kit\nopen('ran', 'a').write('once')\nK = 5\ndef f():\n  import sim\n  return sim.K\nkit.submit(f)"
    project.write({"sim.py": script})
    project.python("sim.py")
    assert project.run() == "5"
    assert (project.folder / "ran").read_text() == "once"


def test_the_same_code_gives_the_same_bytes_and_large_globals_are_stored_once(project):
    script = """
        import kit, numpy
        ARRAY, TEXT, ITEMS, NAMES = numpy.arange(10**5), "x" * 10**6, list(range(10**5)), set("abcdefg")
        class C:
            def total(self): return int(ARRAY.sum()) + len(TEXT) + len(ITEMS) + len(NAMES)
        def f(): return C().total() + 0
        kit.submit(f)
    """
    manifests = []
    for seed, text in enumerate([script, script, script.replace("+ 0", "+ 1")]):
        project.write({"sim.py": text})
        project.python("sim.py", PYTHONHASHSEED=str(seed))
        manifests.append((project.store / "manifest").read_bytes())
    assert manifests[0] == manifests[1]
    new = set(manifest.digests(manifests[2])) - set(manifest.digests(manifests[0]))
    assert 0 < sum((project.store / digest).stat().st_size for digest in new) < 10_000
    assert project.run() == str(sum(range(10**5)) + 10**6 + 10**5 + 7 + 1)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("BAD = [lock]\ndef g(): return BAD\ndef f(): return g()", "the global BAD, which g uses"),
        ("def make(held): return lambda: held\nf = make(lock)", "the closure variable 'held' of make"),
        ("def f(x=lock): pass", "a default value of f"),
        ("class C: guard = lock\ndef f(): return C", "the attribute C.guard"),
        ("import ctypes\nC = ctypes.CDLL(None)\ndef f(): return C", "the global C"),
    ],
)
def test_what_cannot_be_pickled_is_named(tmp_path, text, named):
    exec(f"import threading\nlock = threading.Lock()\n{text}", namespace := {})
    with pytest.raises(InputError, match=f"Cannot send {named}.*inside the function"):
        package.pack({"function": namespace["f"]}, BlobFolder(tmp_path))


def test_an_unpicklable_value_put_into_a_module_is_refused_and_not_dropped(project, here):
    project.write({"sim.py": "STREAM = None\ndef f(): return STREAM"})
    function = load_function("sim.py:f")
    function.__globals__["STREAM"] = (x for x in ())
    with pytest.raises(InputError, match=r"the global sim\.STREAM"):
        package.pack({"function": function}, BlobFolder(project.store))


def test_too_much_source_is_refused(project, here, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_SOURCE_BYTES", 10**7)  # more than the tests' own modules, which count too
    project.write({"sim.py": "def f(): pass\n#" + "x" * 10**7})
    with pytest.raises(InputError, match=r"limit for a snapshot\. The largest: \S+sim\.py"):
        package.pack({"function": load_function("sim.py:f")}, BlobFolder(project.store))


def test_install_serves_the_stored_modules_until_it_is_undone(project, here):
    project.write({"tasks.py": "V = 'stored'\ndef f(): return V"})
    project.python("-c", "import kit, tasks; kit.submit(tasks.f)")
    project.write({"tasks.py": "V = 'edited'"})
    sys.path.insert(0, str(project.folder))
    main = sys.modules["__main__"]
    undo = package.install((project.store / "manifest").read_bytes(), BlobFolder(project.store))
    assert importlib.import_module("tasks").V == "stored"
    assert sys.modules["__main__"] is main
    undo()
    assert importlib.import_module("tasks").V == "edited"


def test_unpacking_imports_nothing_heavy(project):
    project.python("-c", "import kit, sys; kit.submit(lambda: 1)")
    text = """
        import os, pathlib, sys
        from sweepery.tasks.base import blobs
        from sweepery.tasks.code import package
        store = pathlib.Path(os.environ["STORE"])
        print(package.unpack((store / "manifest").read_bytes(), blobs.BlobFolder(store))["function"]())
        print(sys.modules.keys() & {"numpy", "celery", "redis", "sweepery.tasks.code.walk"})
    """
    assert project.python("-P", "-c", text) == "1\nset()"


def test_a_compiled_extension_stays_in_place_and_counts_by_its_bytes(project):
    extension = Path(importlib.import_module("markupsafe._speedups").__file__)
    project.write({"pkg/__init__.py": "from . import _speedups\ndef f(): return _speedups.__file__"})
    copy = Path(shutil.copy(extension, project.folder / "pkg"))
    submit = "import kit, pkg; kit.show(pkg.f); kit.submit(pkg.f)"
    before = json.loads(project.python("-c", submit))[1]
    copy.write_bytes(copy.read_bytes() + b"rebuilt")
    after = json.loads(project.python("-c", submit))[1]
    assert [name for name in before if before[name] != after[name]] == ["extension pkg._speedups"]
    project.remove_sources()
    assert project.run() == repr(str(copy))


def test_an_edited_module_that_cannot_travel_says_to_reload(project, here):
    project.write({"sim.py": "import threading\nLOCK = threading.Lock()\ndef f(): return LOCK"})
    function = load_function("sim.py:f")
    project.write({"sim.py": "def f(): return 2"})
    with pytest.raises(InputError, match="reload that module"):
        package.pack({"function": function}, BlobFolder(project.store))


def test_bytecode_of_another_python_is_refused():
    with pytest.raises(SweeperyError, match=r"stored by Python 3\.10.*submit the sweep again"):
        rebuild.code("3.10", b"o\r\r\n", b"")


def test_pdb_lists_the_submitted_lines(project):
    project.write({"sim.py": "import kit\ndef f():\n    return 1 / 0  # as submitted\nkit.submit(f)"})
    project.python("sim.py")
    project.write({"sim.py": "# edited\n" * 4})
    debugger = "import kit, pdb\ntry: kit.run()\nexcept ZeroDivisionError: pdb.post_mortem()"
    shown = project.python("-P", "-c", debugger, stdin="list\nlonglist\nquit\n")
    assert shown.count("1 / 0  # as submitted") == 3


def test_install_leaves_the_readers_own_modules_alone(project, here):
    project.write({"gone.py": "import model\ndef f(): return model.SCALE", "model.py": "SCALE = 1"})
    project.python("-c", "import kit, gone, os; os.remove('gone.py'); gone.model.SCALE = 2; kit.submit(gone.f)")
    sys.path.insert(0, str(project.folder))
    model = importlib.import_module("model")
    undo = package.install((project.store / "manifest").read_bytes(), BlobFolder(project.store))
    assert (importlib.import_module("gone").f(), model.SCALE) == (2, 1)
    undo()
    assert sys.modules["model"] is model


HOLDERS = """
import threading
CONFIG = {"k": 1, "gone": 1, "deep": [1, threading.Lock()]}
PLAIN = 1
class Solver:
    shared = {"k": 1, "lock": threading.Lock()}
    def __init__(self):
        self.k, self.lock = 1, threading.Lock()
SOLVER = Solver()
def read():
    with SOLVER.lock, CONFIG["deep"][1]:
        return [CONFIG["k"], CONFIG.get("gone"), CONFIG["deep"][0], SOLVER.k, SOLVER.shared["k"]]
"""
SETTING = """
h.CONFIG["k"] = h.CONFIG["deep"][0] = h.SOLVER.k = h.Solver.shared["k"] = h.PLAIN = 5
del h.CONFIG["gone"]
"""


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("def f(): return h.read()", "[5, None, 5, 5, 5]"),
        ("from h import SOLVER\ndef f(): return SOLVER.k", "5"),
        ("import importlib\ndef f(): return importlib.import_module('h').PLAIN", "5"),
    ],
)
def test_settings_travel_beside_what_cannot_be_pickled_and_into_a_module_named_by_text(project, function, expected):
    project.write({"h.py": HOLDERS, "sim.py": f"import kit, h\n{SETTING}\n{function}\nkit.submit(f)"})
    project.python("sim.py")
    assert project.run() == expected


@pytest.mark.parametrize(
    "script",
    [
        "class Base: pass\nclass A(Base):\n  k = {}\ndef f(): return Base.__subclasses__()[0].k",
        "def f():\n  import sys\n  sys.path.insert(0, 'lib')\n  import far\n  return far.K",
        "import importlib\ndef f(): return importlib.import_module('reader').K",
    ],
)
def test_a_value_that_the_code_does_not_name_counts_and_arrives(project, script):
    digests = []
    for value in (2, 2, 33):
        files = {"lib/far.py": f"K = {value}", "k": str(value), "reader.py": "K = int(open('k').read())"}
        project.write(files | {"sim.py": f"import kit\n{script.format(value)}\nkit.show(f); kit.submit(f)"})
        digests.append(json.loads(project.python("sim.py"))[0])
    assert digests[0] == digests[1] != digests[2]
    assert project.run() == "33"
