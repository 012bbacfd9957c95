"""Fixtures that several test files share."""

import functools
import http.server
import threading

import pytest
from devices import placing, sharing
from devices.placing import device, placed  # noqa: F401  (fixtures)

import cotan as ct
from cotan.testing._check_op import MODES

ct._C.set_verifying(True)

pytest_generate_tests = placing.give_devices
pytest_collection_modifyitems = placing.select_tests


def pytest_addoption(parser):
    placing.add_options(parser)
    sharing.add_options(parser)


def pytest_configure(config):
    config.pluginmanager.register(sharing.Sharing(config))


@pytest.fixture(params=["eager", "compiled", "decomposed"])
def mode(request):
    """Prepares a function or module to run in the execution mode under test."""
    return MODES[request.param]


@pytest.fixture(autouse=True)
def seeded():
    """Makes a test's random tensors the same whichever tests ran before it."""
    ct.manual_seed(0)


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Offers files from a server on this machine, and gives their folder's address."""
    monkeypatch.setenv("no_proxy", "*")
    folder = tmp_path / "served"
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)

    def offer(files):
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return f"http://127.0.0.1:{server.server_port}/"

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield offer
        server.shutdown()
