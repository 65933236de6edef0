import shutil

import pytest
from chaos.faults import FAULTS
from chaos.plan import PATH, Plan, breaches

from support.needs import need
from support.servers import need_namespaces

SHORT = Plan(seed=1, points=8000, faults=len(FAULTS), batches=2, hosts=3, point_seconds=0.01)


@pytest.mark.timeout(600)
def test_every_point_ends_with_one_right_outcome_under_every_kind_of_fault(tmp_path):
    need_namespaces()
    need(all(shutil.which(tool, path=PATH) for tool in ("ip", "nft", "nsenter")), "needs iproute2 and nftables")
    report = SHORT.run(tmp_path)
    assert breaches(report) == []
    assert {name for name, _, _ in report["faults"]} == {*FAULTS, "kill_client"}
    assert min(report["retries"].values()) > 0
    assert 0 < report["again"] < SHORT.points / 2
