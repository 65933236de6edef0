"""The data files that a script's globals were loaded from are found by its text."""

import os

import pytest

from sweepery.tasks.code.loaded_files import loaded_files


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ('G = json.load(open("a.json"))', ["a.json"]),
        ('with open("a.json") as file:\n    G = json.load(file)\n    OTHER = load("b.csv")', ["a.json"]),
        ('NAME = "b.csv"\nG = pd.read_csv(NAME).to_numpy()', ["b.csv"]),
        ('DATA = Path(__file__).parent / "data"\nG = np.load(DATA / "c.npy")', ["data/c.npy"]),
        ('def get():\n    return np.load("data/c.npy")\nG = 2 * get()', ["data/c.npy"]),
        ('def main():\n    global G\n    G = load("a.json")\n    plot("b.csv")\nmain()', ["a.json"]),
        ('def get():\n    t = read("a.json")\n    t.to_csv("b.csv")\n    return t\nG = get()', ["a.json"]),
        ('G = "a.json"', []),
        ('G = Path("a.json").resolve()', []),
        ('G = open("b.csv", "a")', []),
        ('G = load("absent.json")', []),
    ],
)
def test_only_the_files_that_a_global_is_read_from_are_found(tmp_path, text, found):
    (tmp_path / "data").mkdir()
    for name in "a.json", "b.csv", "data/c.npy":
        (tmp_path / name).touch()
    script = str(tmp_path / "study.py")
    stored = {"files": {script: text}, "modules": {"__main__": {"file": script}}}
    paths = loaded_files(stored, ["global study.G"], str(tmp_path))
    assert [os.path.relpath(path, tmp_path) for path in paths] == found
