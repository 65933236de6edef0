"""docs/tutorial.md, run as it is written."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "docs/tutorial.md").read_text()
SOURCE = ROOT / "examples/tutorial/spring.py"


def steps():
    for block in re.findall(r"```console\n(.*?)```", TEXT, re.DOTALL):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, output = step.partition("\n")
            yield command, output


def pattern(stated):
    stated = stated.replace("math domain error", "...")  # Python 3.14 words it otherwise
    lines = [
        r"(?:.*\n)*" if line == "..." else re.escape(line).replace(r"\.\.\.", ".*") + r" *\n"
        for line in stated.splitlines()
    ]
    return "".join(lines)


def rows(path):
    with path.open() as file:
        return {row["_index"]: row for row in csv.DictReader(file)}


def test_the_tutorial_shows_the_functions_as_they_are():
    assert SOURCE.read_text().endswith("\n\n".join(re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL)))
    assert TEXT.count("```python") == 2


def test_the_tutorial_gives_what_it_states(project):
    shutil.copy(SOURCE, project.folder)
    status, tables = 0, []
    for command, stated in steps():
        how = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = project.run("sh", "-c", f"(exit {status}); {command}", status=None, **how)
        status = done.returncode
        output = re.sub(r"(?m)^\w+: \d+/\d+ done.*(running|pending).*\n", "", done.stdout)  # on a slow machine
        assert re.fullmatch(pattern(stated), output), f"$ {command}\n{output}"
        assert "warning" not in output
        if "-o settle.csv" in command and status != 2:
            tables.append(rows(project.folder / "settle.csv"))

    first, fixed, grown = tables
    assert [len(table) for table in tables] == [200, 200, 300]
    ran_again = {index for index in first if first[index] != fixed[index]}
    assert ran_again == {index for index in first if first[index]["_state"] == "failed"}
    assert len(ran_again) == 30
    assert all(grown[index] == fixed[index] for index in fixed)  # to the last digit of `_seconds`
    assert (project.folder / "settle.png").read_bytes().startswith(b"\x89PNG")
    assert 11 < project.app.batch("tune").best().params["damping"] < 19
