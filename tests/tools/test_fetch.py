"""tools/fetch.sh, against a server on the loopback interface."""

import gzip
import hashlib
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "tools/fetch.sh"
CONTENTS = {"first": b"one" * 1000, "second": b"two" * 1000}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        body = self.server.files.get(self.path)
        if body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {f"/{name}.gz": gzip.compress(data) for name, data in CONTENTS.items()}
        server.requests = []
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture(params=["curl", "wget"])
def fetch(request, server, tmp_path):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    for name in (request.param, "gzip", "mkdir", "mv", "rm", "sha256sum"):
        (tmp_path / name).symlink_to(shutil.which(name))
    sums = tmp_path / "sums"
    sums.write_text("".join(f"{hashlib.sha256(d).hexdigest()}  {n}\n" for n, d in CONTENTS.items()))
    folder = tmp_path / "the data"

    def run():
        command = [SCRIPT, f"http://127.0.0.1:{server.server_port}", sums, folder]
        environment = {"PATH": os.fspath(tmp_path), "no_proxy": "127.0.0.1"}
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=60, check=False
        )
        return result, {path.name: gzip.decompress(path.read_bytes()) for path in folder.iterdir()}

    return run


def test_fetches_each_file_once(fetch, server):
    for _ in range(2):
        result, files = fetch()
        assert result.returncode == 0
        assert files == {f"{name}.gz": data for name, data in CONTENTS.items()}
    assert server.requests == ["/first.gz", "/second.gz"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (None, "Could not download"),
        (b"<html>", "does not match its checksum"),
        (gzip.compress(b"something else"), "does not match its checksum"),
        (gzip.compress(CONTENTS["second"])[:-4], "does not match its checksum"),
    ],
    ids=["absent", "not gzip", "other content", "truncated"],
)
def test_a_bad_download_leaves_nothing_and_the_next_run_resumes(fetch, server, body, message):
    good, server.files["/second.gz"] = server.files["/second.gz"], body
    result, files = fetch()
    assert result.returncode == 1
    assert message in result.stderr
    assert "second.gz" in result.stderr
    assert list(files) == ["first.gz"]

    server.files["/second.gz"] = good
    result, files = fetch()
    assert (result.returncode, len(files)) == (0, 2)
    assert server.requests == ["/first.gz", "/second.gz", "/second.gz"]
