import importlib.metadata
import json
import shutil
import subprocess

from support.needs import need
from sweepery.tasks.base.blobs import BlobFolder
from sweepery.tasks.code import provenance
from sweepery.tasks.code.loading import load_function


def test_the_record_names_the_commit_of_the_functions_folder(project, here):
    need(shutil.which("git"), "git is not installed")

    def git(*arguments):
        command = ["git", "-C", "repo", "-c", "user.name=t", "-c", "user.email=t@example.org", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    project.write({"repo/sim.py": "def f(): pass"})
    git("init", "-b", "trunk")
    git("add", "sim.py")
    git("commit", "--no-gpg-sign", "-m", "First")
    commit, roots = git("rev-parse", "HEAD"), {"function": load_function("repo/sim.py:f")}
    assert provenance.describe(provenance.record(roots))[0] == f"git commit {commit[:12]} on trunk, clean"
    project.write({"repo/sim.py": "def f(): return 1"})
    record = provenance.record(roots)
    assert (record["commit"], record["dirty"]) == (commit, True)


def test_without_git_the_record_has_the_versions_in_use(project, here, monkeypatch):
    monkeypatch.setenv("PATH", "")
    importlib.import_module("yaml")
    record = json.loads(json.dumps(provenance.record()))
    assert record["commit"] is None
    assert record["packages"]["pyyaml"] == importlib.metadata.version("pyyaml")
    assert provenance.describe(record)[0].startswith("Python 3.")


def test_edits_since_submission_are_shown(project, here):
    script = "import kit, util\nkit.submit(util.f)\n"
    project.write({"sim.py": script, "util.py": "def f():\n    return 1\n"})
    project.python("sim.py")
    stored = (project.store / "manifest").read_bytes(), BlobFolder(project.store)
    assert (provenance.diff_since(*stored), provenance.files_differ(*stored)) == ("", [])
    project.write({"sim.py": "# note\n" + script, "util.py": "def f():\n    return 2\n"})
    assert "+++ sim.py (now)\n@@ -1,2 +1,3 @@\n+# note\n" in provenance.diff_since(*stored)
    assert "-    return 1\n+    return 2\n" in provenance.diff_since(*stored)
    assert provenance.files_differ(*stored) == ["util.py"]
    project.remove_sources()
    assert provenance.files_differ(*stored) == ["sim.py", "util.py"]
