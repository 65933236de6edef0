import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from sweepery.tasks.errors import InputError
from sweepery.tasks.tables.plots import plot
from sweepery.tasks.tables.query import Query


@pytest.fixture
def figures(monkeypatch):
    """The figures that were saved."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *args, **kw: (saved.append(self), save(self, *args, **kw)))
    return saved


@pytest.fixture
def sweep(source_of):
    def make(function, failed=(), **axes):
        points = list(itertools.product(*axes.values()))
        params = dict(zip(axes, map(list, zip(*points, strict=True)), strict=True))
        return source_of([function(*point) for point in points], params, failed=failed)

    return make


def test_the_default_is_a_line_for_each_method_with_error_bars_over_repeats(sweep, figures, tmp_path):
    methods = ["$a^$", "_b"]
    source = sweep(lambda m, lr, r: {"loss": len(m) + 2 * r}, method=methods, lr=[0.1, 0.001, 0.01], _repeat=[0, 1])
    assert plot(source, Query(), tmp_path / "p.svg") == "loss against lr, by method, averaged over _repeat"
    (panel,) = figures[0].axes
    assert (panel.get_xscale(), panel.get_yscale()) == ("log", "linear")
    assert panel.lines[0].get_xydata().tolist() == [[0.001, 5], [0.01, 5], [0.1, 5]]
    assert panel.collections[0].get_segments()[0][:, 1].tolist() == [4, 6]
    texts = {(element.text or "").strip() for element in ElementTree.parse(tmp_path / "p.svg").iter()}
    assert {*methods, "lr", "loss", "0.001"} <= texts


def test_two_long_axes_give_a_heat_map_with_holes_for_failures(sweep, figures, tmp_path):
    plot(sweep(lambda a, b: 100 * a + b, failed=[1], a=range(12), b=range(11)), Query(), tmp_path / "p.png")
    grid = figures[0].axes[0].images[0].get_array()
    assert (grid.shape, grid[3, 2], np.argwhere(grid.mask).tolist()) == ((11, 12), 203, [[1, 0]])
    assert "1 of 132" in figures[0].get_supxlabel()
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


def test_sampled_points_are_scattered(source_of, figures, tmp_path):
    a, b = np.random.default_rng(0).uniform(size=(2, 30))
    plot(source_of(list(a + b), {"a": a, "b": b}), Query(), tmp_path / "p.svg")
    np.testing.assert_equal(figures[0].axes[0].collections[0].get_offsets().data, np.column_stack([a, a + b]))


def test_a_result_column_can_go_across(source_of, figures, tmp_path):
    curves = [[{"epoch": epoch, "loss": x / epoch} for epoch in (1, 2)] for x in range(3)]
    plot(source_of(curves), Query(where="x > 1"), tmp_path / "p.svg", x="epoch")
    assert figures[0].axes[0].lines[0].get_xydata().tolist() == [[1, 2], [2, 1]]


@pytest.mark.parametrize(
    ("name", "where", "options", "message"),
    [
        ("p.gif", None, {}, "ending must be"),
        ("p.png", None, {"kind": "heatmp"}, "Did you mean 'heatmap'"),
        ("p.png", None, {"y": "los"}, "Did you mean 'loss'"),
        ("p.png", None, {"y": "note"}, "no single numbers"),
        ("p.png", None, {"kind": "heatmap"}, "two columns that vary"),
        ("p.png", None, {"logx": True}, "above zero"),
        ("p.png", "x > 5", {}, "no point that matches is done"),
    ],
)
def test_what_cannot_be_drawn_is_refused_and_leaves_no_file(source_of, tmp_path, name, where, options, message):
    with pytest.raises(InputError, match=message):
        plot(source_of([{"loss": 1, "note": "a"}] * 3), Query(where=where), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_a_zipped_parameter_is_neither_an_axis_nor_averaged_over(source_of, tmp_path):
    source = source_of(list(range(50)), {"a": list(range(50)), "file": [f"f{i}" for i in range(50)]})
    assert plot(source, Query(), tmp_path / "p.svg") == "result against a"
