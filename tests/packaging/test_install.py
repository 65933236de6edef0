"""The package as users get it: built, and installed away from the checkout."""

import re
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from support.needs import need

ROOT = Path(__file__).parents[2]
PARTS = ("tasks", "workers", "hpc", "src")


def run(*argv, **how):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for name in PARTS:
        shutil.copytree(ROOT / name, copy / name, True, shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


def as_sdist(source, folder):
    run(sys.executable, "-m", "build", "--sdist", "--outdir", folder, source)
    return next(folder.glob("*.tar.gz"))


def as_git_url(source, folder):
    need(shutil.which("git"), "git is not installed")
    shutil.copytree(source, repository := folder / "repository", symlinks=True)
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *command)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("form", [as_sdist, as_git_url])
def test_an_install_is_whole_and_runs_beside_a_tasks_module_of_the_users(project, source, tmp_path, form):
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(
        *(sys.executable, "-m", "pip", "--python", environment / "bin" / "python"),
        *("install", "--no-deps", "--no-compile", form(source, tmp_path)),
    )
    (packages,) = environment.glob("lib/*/site-packages")
    # The dependencies are borrowed. A folder added like this has its own .pth files, and so the checkout, ignored.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*.*") if "__pycache__" not in path.parts}

    wanted = files(source / "src" / "sweepery") | {
        part / path for part in map(Path, PARTS[:3]) for path in files(source / part)
    }
    assert files(packages / "sweepery") == wanted
    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {
        "sweepery",
        "hydra_plugins",
        "dependencies.pth",
    }

    project.write("tasks.py", "def scale(a, b):\n    return a * b\n")
    project.write("sim.py", "from tasks import scale\ndef f(a, b):\n    return scale(a, b)\n")
    command = "run sim.py:f a=1..20 b=0.1,0.2 -j 2 --format csv"
    rows = project.run(environment / "bin" / "sweepery", *command.split()).stdout.splitlines()
    expected = ["a,b,result", *(f"{a},{b},{a * b}" for a in range(1, 21) for b in (0.1, 0.2))]
    assert [",".join(row.split(",")[:3]) for row in rows] == expected

    if form is as_sdist:
        app = "import hydra\n@hydra.main(version_base=None)\ndef main(cfg):\n    return 2 * cfg.x\nmain()\n"
        launcher = "hydra/launcher=sweepery", "hydra.launcher.workers=1"
        project.run(environment / "bin" / "python", project.write("double.py", app), "-m", "+x=1,2", *launcher)
        assert project.app.batch("double").values() == [2, 4]


def test_the_readmes_python_runs(project):
    project.write("example.py", re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1])
    project.run(sys.executable, "example.py")
    losses = project.app.batch("train").to_pandas().groupby("depth")["loss"]
    assert losses.size().to_dict() == {2: 20, 4: 20}
    summary = project.app.batch("summarize").to_pandas().set_index(["depth", "noise"])["least"].to_dict()
    assert summary == {(depth, noise): losses.min()[depth] + noise for depth in (2, 4) for noise in (0.0, 0.1)}
