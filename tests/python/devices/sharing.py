"""pytest's side of tools/test_devices.py: a share of the tests, and a record of their results."""

import json

import pytest

import cotan as ct


def add_options(parser):
    parser.addoption("--share", default="0/1", help="K/N: run every Nth test, from the Kth")
    parser.addoption("--after", type=int, default=0, help="leave out so many tests of the share")
    parser.addoption("--record", help="a file that gets a line of JSON as each test ends")


def _has_lost_a_device():
    try:
        for found in range(len(ct._C.devices.opened())):
            ct._C.devices.synchronize(found)
    except RuntimeError:
        return True
    return False


class Sharing:
    def __init__(self, config):
        self._config = config
        self._result = None
        self._broken_files = []

    def _write(self, value):
        if path := self._config.getoption("--record"):
            with open(path, "a") as file:
                print(json.dumps(value), file=file)

    def pytest_collectreport(self, report):
        if report.failed:
            self._broken_files.append(report)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        first, step = map(int, self._config.getoption("--share").split("/"))
        share = [*self._broken_files, *items][first::step][self._config.getoption("--after") :]
        items[:] = [each for each in share if isinstance(each, pytest.Item)]
        self._broken_files = share[: len(share) - len(items)]

    def pytest_collection_finish(self, session):
        self._write([each.nodeid for each in (*self._broken_files, *session.items)])
        for report in self._broken_files:
            self._write(("failed", str(report.longrepr)))

    def pytest_runtest_logreport(self, report):
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            text = f"{crash.path}:{crash.lineno}: {crash.message}" if crash else report.longrepr
            self._result = "failed", str(text)
        elif report.skipped:
            self._result = "skipped", getattr(report, "wasxfail", None) or report.longrepr[2]
        if report.when == "teardown":
            result, self._result = self._result or ("passed", ""), None
            self._write(result)
            if (
                result[0] == "failed"
                and self._config.getoption("--record")
                and _has_lost_a_device()
            ):
                pytest.exit("a device has failed for good")
