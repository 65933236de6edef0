import random
import sys

import pytest

from sweepery.tasks.code.loading import load_function
from sweepery.tasks.errors import InputError

SIM = "import sibling\ndef train(): return sibling.V\nif __name__ == '__main__':\n    raise SystemExit('ran')"


@pytest.mark.parametrize("name", ["sim.py", "my-sim.py", "random.py", "sim.v2.py", "a folder/sim.py"])
def test_a_file_of_any_name_loads_and_travels(project, name):
    project.write({name: SIM, name.replace(name.rpartition("/")[2], "sibling.py"): "V = 3"})
    loading = "import kit, sweepery.tasks.code.loading as l"
    project.python("-P", "-c", f"{loading}; kit.submit(l.load_function('{name}:train')); import random; random.seed()")
    project.remove_sources()
    assert project.run() == "3"


def test_a_file_named_like_a_standard_module_does_not_replace_it(project, here):
    project.write({"random.py": "import random\ndef f(): return random"})
    assert load_function("random.py:f")() is random is sys.modules["random"]


@pytest.mark.parametrize("spec", ["pkg/sim.py:Model.fit", "pkg.sim:Model.fit"])
def test_a_file_in_a_package_may_import_relatively(project, here, spec):
    sim = "from . import V\nclass Model:\n    @staticmethod\n    def fit(): return V"
    project.write({"pkg/__init__.py": "V = 4", "pkg/sim.py": sim})
    assert load_function(spec)() == 4


def test_what_an_import_prints_stays_out_of_the_table(project, here, capsys):
    project.write({"sim.py": "print('hello')\ndef f(): pass"})
    load_function("sim:f")
    assert capsys.readouterr() == ("", "hello\n")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("sim.py", "sim.py:FUNCTION"),
        ("sim.py:", "sim.py:FUNCTION"),
        ("sin.py:train", "no file .*Did you mean 'sim.py'"),
        ("sin:train", "no module 'sin'.*Did you mean 'sim'"),
        ("sim.py:trian", "no function 'trian'. Did you mean 'train'"),
        ("sim.py:zzz", "It has: train"),
        ("sim.py:sibling", "not a function: its type is module"),
        ("syntax.py:f", r'syntax.py", line 1(.|\n)*SyntaxError'),
        ("exits.py:f", "SystemExit: 2\nPut what it does as a script under"),
        ("needs:f", "No module named 'absent_library'"),
    ],
)
def test_bad_input_is_explained(project, here, spec, message):
    broken = {"syntax.py": "def f(:", "exits.py": "raise SystemExit(2)", "needs.py": "import absent_library"}
    project.write({"sim.py": SIM, "sibling.py": "V = 3", **broken})
    with pytest.raises(InputError, match=message):
        load_function(spec)


def test_a_failing_import_shows_only_the_users_frames(project, here):
    project.write({"sim.py": "import util", "util.py": "import json\njson.loads('{')"})
    with pytest.raises(InputError) as raised:
        load_function("sim.py:f")
    files = [line.split('"')[1] for line in str(raised.value).splitlines() if line.startswith("  File")]
    assert files == [str(project.folder / "sim.py"), str(project.folder / "util.py")]
    assert "JSONDecodeError" in str(raised.value)
