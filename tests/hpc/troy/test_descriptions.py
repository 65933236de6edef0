"""Reading and deriving the stages. Nothing here runs a unit or starts a pilot."""

import json
from pathlib import Path

import pytest

from sweepery import InputError
from sweepery.hpc.troy.documents import read_descriptions
from sweepery.hpc.troy.groups import group_units
from sweepery.hpc.troy.stages import resolve

FILES = APPLICATION, WORKLOAD, OVERLAY, UNITS, COSTED = sorted(Path(__file__).parents[3].glob("examples/troy/*.json"))
G = 2**30


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stages(*paths, **how):
    return resolve(read_descriptions(list(map(str, paths))), **how)


def edited(path, old, new):
    assert old in path.read_text()
    Path(path.name).write_text(path.read_text().replace(old, new))
    return path.name


def workload(*components, relations=()):
    components = [{"exe": "true", **each} for each in components]
    Path("w.json").write_text(json.dumps({"twl_description": {"components": components, "relations": relations}}))
    return "w.json"


@pytest.mark.parametrize(
    ("paths", "count", "memory", "concurrent", "flops"),
    [
        ([APPLICATION], 10, G, True, None),
        ([WORKLOAD], 10, 8 * G, True, None),
        ([UNITS], 2, None, False, None),
        ([COSTED], 2, G, False, 12345678),
        ([APPLICATION, WORKLOAD], 10, 8 * G, True, None),
        ([UNITS, WORKLOAD], 2, 8 * G, True, None),
        (FILES, 2, G, True, 12345678),
    ],
)
def test_each_form_gives_its_units_and_the_latest_stage_stands(paths, count, memory, concurrent, flops):
    units = stages(*paths).units
    assert [(unit.id, unit.cardinal, unit.card) for unit in units] == [
        (f"workers.{i + 1}", i, count) for i in range(count)
    ]
    assert {(u.exe, u.args, u.memory_bytes, u.concurrent, u.flops) for u in units} == {
        ("mb_worker", ("--app_id=mb_demo",), memory, concurrent, flops)
    }


def test_show_prints_every_stage_in_a_form_that_reads_back_and_starts_nothing(project):
    shown = project.run("sweepery", "troy", APPLICATION, WORKLOAD, OVERLAY, "--show").stdout
    document = json.loads(shown)
    assert [form.split("_")[0] for form in document] == ["app", "twl", "ol", "wl", "swl"]
    unit = {"type": ["compute", "concurrent"], "id": "workers.10", "exe": "mb_worker", "args": "--app_id=mb_demo"}
    assert document["wl_description"]["compute_unit_descriptions"][9] == unit
    assert document["swl_description"]["compute_unit_descriptions"][9] == unit | {"total_memory": 8192}
    assert stages(project.write("all.json", shown)).describe({}) == document
    assert not project.home.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_what_looks_like_a_comment_or_a_trailing_comma_in_a_string_is_kept(encoding):
    text = r'{"twl_description": {"components": [{"_comment": 1, "id": "a", "exe": "x", "args": ["\",]", ",}",],},],},}'
    Path("w.json").write_text('// a "note\n' + text.replace('",}",', '",} # //", # last\n'), encoding=encoding)
    assert stages("w.json").units[0].args == ('",]', ",} # //")


def test_cardinals_and_the_applications_values_fill_in_without_splitting_an_argument():
    application = edited(APPLICATION, "mb_demo", "two words")
    units = stages(application, workload({"id": "a", "card": "2", "args": "%(cardinal)s/%(card)s %(app_id)s"})).units
    assert [unit.args for unit in units] == [("0/2", "two words"), ("1/2", "two words")]


@pytest.mark.parametrize(
    ("url", "request_"),
    [
        ("ssh+pbs://cluster.example.org/", {"backend": "pbs", "via": "cluster.example.org"}),
        ("slurm+ssh://me@login.example.org", {"backend": "slurm", "via": "me@login.example.org"}),
        ("slurm://", {"backend": "slurm"}),
        ("sge://localhost/", {"backend": "sge"}),
    ],
)
def test_an_overlay_on_a_cluster_asks_for_pilots_that_each_hold_a_unit(url, request_):
    made = stages(WORKLOAD, edited(OVERLAY, "ssh+pbs://cluster.example.org/", url))
    assert made.overlay[0].request(made.units) == request_ | {"n": 10, "cores": 1}


def test_a_derived_overlay_holds_the_busiest_round_of_concurrent_units():
    a, b = ({"id": name, "type": "concurrent", "card": card, "cores": 2} for name, card in (("a", 3), ("b", 5)))
    assert stages(workload(a, b), url="slurm://").overlay[0].size == 16
    ordered = stages(workload(a, b, relations=[{"from": "a", "to": "b"}]), url="fork://localhost")
    assert ordered.overlay[0].request(ordered.units) == {"backend": "local", "n": 1, "cores": 10}
    assert stages(workload({"id": "bag", "card": 500}), url="slurm://").overlay[0].size == 8


def test_without_a_scheduler_the_derived_overlay_is_this_machine(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert [(pilot.url, pilot.size) for pilot in stages(APPLICATION).overlay] == [("fork://localhost", 10)]


def test_units_share_a_batch_unless_a_relation_tells_them_apart():
    parts = {"id": "a", "card": 3, "args": "%(cardinal)s"}, {"id": "b", "card": 2}, {"id": "c"}
    relations = [{"head": "a.2", "tail": "b"}, {"head": "a", "tail": "c"}]
    groups = group_units(stages(workload(*parts, relations=relations)))
    assert [[unit.id for unit in group.units] for group in groups] == [["a.1", "a.3"], ["a.2"], ["b.1", "b.2"], ["c.1"]]
    assert [group.earlier for group in groups] == [[], [], [groups[1]], groups[:2]]


def test_the_costliest_unit_starts_first():
    path = edited(COSTED, '"12345678",}\n', '"2e9",}\n')
    assert [point["unit"] for point in group_units(stages(path))[0].points] == ["workers.2", "workers.1"]


@pytest.mark.parametrize(
    ("path", "old", "new", "named"),
    [
        (APPLICATION, '"iter"', '"itr"', "'itr'.*Did you mean 'iter'"),
        (APPLICATION, "[1.0, 0.5]", "[-2, 0.5]", "must be below max"),
        (APPLICATION, "[2048, 1024]", "[2048]", "res must be a list of two"),
        (APPLICATION, "./mb.png", "mb.gif", "mb.gif"),
        (APPLICATION, "./mb.png", "nowhere/mb.png", "cannot be written"),
        (APPLICATION, "app_description", "application", "'application'.*cannot be honoured"),
        (WORKLOAD, "mem:8192", "mem:8192 disk:20", "component 'workers'.*'disk:20'"),
        (WORKLOAD, "mem:8192", "mem:lots", "'lots' is not a size"),
        (WORKLOAD, '"concurrent"', '"mpi"', "'mpi' cannot be honoured"),
        (WORKLOAD, '"card": 10', '"card": 10, "stdin": "x"', "'stdin'.*cannot be honoured"),
        (WORKLOAD, '"card": 10', '"card": 10, "card": 2', "'card' appears twice"),
        *((WORKLOAD, ": 10", f": {bad}", "card must be") for bad in ("0", "2.5", "true", '"1.000"', "1e99", "null")),
        (WORKLOAD, '"exe": "mb_worker",', "", "has no 'exe'"),
        (WORKLOAD, "mb_demo", "mb_demo > out", "'>' in args"),
        (WORKLOAD, "mb_demo", "%(cardnal)s", "Did you mean 'cardinal'"),
        (WORKLOAD, "mb_demo", "'open", "no closing quotation"),
        (WORKLOAD, '"card": 10', '"card": 10, "outputs": "a << b"', "'a << b' in outputs"),
        (WORKLOAD, '"card": 10', '"card": 10, "inputs": "a > ../b"', "'a > ../b' in inputs"),
        (WORKLOAD, '"card": 10', '"card": 10, "outputs": "out"', "workers.1 and workers.2 would both write out"),
        (WORKLOAD, '"card": 10,', '"card": 10', "line 11, column 9"),
        (WORKLOAD, "[]", "[,]", "line 16"),
        (WORKLOAD, "[]", '[{"head": "workers", "tail": "workers.2"}]', "circle"),
        (WORKLOAD, "[]", '[{"head": "worker", "tail": "workers"}]', "no component or unit 'worker'"),
        (WORKLOAD, "[]", '[{"head": "workers.1", "tail": "workers.2", "type": "colocated"}]', "'colocated'"),
        (OVERLAY, "ssh+pbs", "gsissh+pbs", "'gsissh'"),
        (OVERLAY, "ssh+pbs", "pbs", "how to reach cluster.example.org"),
        (OVERLAY, ".org/", ".org:22/", "no port"),
        (OVERLAY, "//cluster", "//-cluster", "cannot be honoured"),
        (OVERLAY, "[]", '["other"]', "dependencies.*'other'"),
        (UNITS, "workers.2", "workers.1", "two units would have the id"),
        (UNITS, '"data_unit_descriptions": []', '"data_unit_descriptions": [{}]', "data_unit_descriptions cannot"),
        (COSTED, '"1024"', '"-1"', "total_memory"),
        (COSTED, '"12345678"', '"many"', "flops must be"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(path, old, new, named):
    with pytest.raises(InputError, match=f"^{path.name}: .*{named}"):
        stages(edited(path, old, new))


def test_reading_another_units_output_needs_a_relation():
    with pytest.raises(InputError, match=r"b\.1 reads x, which a\.1 writes"):
        group_units(stages(workload({"id": "a", "outputs": "x"}, {"id": "b", "inputs": "x"})))


def test_an_unknown_application_asks_for_a_planner_and_a_planners_failure_is_shown():
    Path("app.json").write_text('{"app_description": {"molecule": "water"}}')
    with pytest.raises(InputError, match="--planner"):
        stages("app.json")
    with pytest.raises(InputError, match=r"(?s)the planner failed.*KeyError: 'atoms'"):
        stages("app.json", planner=lambda application: application["atoms"])
