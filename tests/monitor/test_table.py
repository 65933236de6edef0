import numpy as np
import pytest

from sweepery.monitor import charts
from sweepery.monitor.parts import Part
from sweepery.monitor.table import Table
from sweepery.tasks.errors import InputError
from sweepery.tasks.stand_ins import Opaque
from sweepery.tasks.tables.columns import column_of
from sweepery.tasks.tables.rows import Role, Rows


@pytest.fixture
def table():
    columns = {
        "cfg": [{"lr": 0.3}, {"lr": 0.1}, {"lr": 0.2}],
        "loss": [np.array([x]) for x in (10.5, 9.125, 250.0)],
        "model": [Opaque(f"Model({n})") for n in range(3)],
        "_index": [0, 1, 2],
    }
    rows = Rows(3, {name: column_of(cells) for name, cells in columns.items()}, dict.fromkeys(columns, Role.RESULT))
    return Table([Part(rows)], points=3, loaded=3, current=True)


def test_arrays_of_one_element_are_sorted_and_drawn_as_numbers_but_stay_lists(table):
    shown = table.window(table.matching("loss < 99").rows, table.order("loss"), 0, 9)["loss"].tolist()
    assert [cell.tolist() for cell in shown] == [[9.125], [10.5]]
    assert [(each["type"], each["drawn_as"]) for each in table.describe() if each["name"] == "loss"] == [
        ("list", "float")
    ]


def test_nested_fields_are_filtered_and_plotted(table):
    (series,) = charts.plot(table, table.matching("cfg.lr < 0.25").rows, "cfg.lr", "loss", None)["series"]
    assert (series["x"], series["mean"]) == ([0.1, 0.2], [9.125, 250.0])


def test_objects_are_not_sorted(table):
    with pytest.raises(InputError, match="objects such as Model"):
        table.order("model")
