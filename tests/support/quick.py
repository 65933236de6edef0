"""`pytest --quick`: the tests that start no subprocess but Redis, and those marked `quick`.

No list says which they are. A test is left out at the moment that it asks `subprocess` for anything else. In a file
with marked tests only those run, since the others would find their module's worker started, and ask for nothing.
"""

import os
import sys
import threading
import traceback

import pytest

_REASON = "starts a subprocess"
_SERVERS = ("redis-server", "valkey-server")


class Quick:
    def __init__(self):
        self.guarding = self.refused = False
        sys.addaudithook(self.audit)

    def audit(self, event, arguments):
        if event != "subprocess.Popen" or not self.guarding or threading.current_thread() != threading.main_thread():
            return
        # A library may run a helper as it is imported, as matplotlib does to find fonts.
        importing = any(frame.f_code.co_name == "_find_and_load" for frame, _ in traceback.walk_stack(sys._getframe()))
        if not importing and os.path.basename(os.fsdecode(arguments[0])) not in _SERVERS:
            self.refused = True
            pytest.skip(_REASON)

    def pytest_collection_modifyitems(self, config, items):
        marked = {item for item in items if item.get_closest_marker("quick")}
        files = {item.path for item in marked}
        config.hook.pytest_deselected(items=[item for item in items if item.path in files and item not in marked])
        items[:] = [item for item in items if item in marked] + [item for item in items if item.path not in files]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        self.guarding, self.refused = not item.get_closest_marker("quick"), False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item):
        report = yield
        if report.failed and self.refused:  # it failed as it tidied up after the refusal
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, _REASON)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self):
        self.guarding = False

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report):
        if report.skipped and _REASON in str(report.longrepr):
            return "left out", "", "LEFT OUT"
        return None
