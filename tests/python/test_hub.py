"""Downloading weights, from a server on this machine."""

import hashlib
import http.server
import io
import os

import pytest

import cotan as ct
from cotan.utils.model_zoo import load_url

WEIGHTS = {"weight": ct.tensor([1.0, 2.0])}


@pytest.fixture
def content():
    ct.save(WEIGHTS, file := io.BytesIO())
    return file.getvalue()


def test_the_cache_is_pytorchs(tmp_path, monkeypatch):
    monkeypatch.setattr(ct.hub, "_chosen_folder", None)
    monkeypatch.delenv("TORCH_HOME", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert ct.hub.get_dir() == str(tmp_path / "torch/hub")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    assert ct.hub.get_dir() == str(tmp_path / "hub")
    ct.hub.set_dir(tmp_path / "mine")
    assert ct.hub.get_dir() == str(tmp_path / "mine")


def test_weights_are_fetched_once(tmp_path, serve, monkeypatch, content):
    monkeypatch.setattr(ct.hub, "_chosen_folder", str(tmp_path))
    name = f"net-{hashlib.sha256(content).hexdigest()[:8]}.pth"
    url = f"{serve({name: content})}{name}?download=1"
    ct.testing.assert_close(ct.hub.load_state_dict_from_url(url, check_hash=True), WEIGHTS)
    assert os.listdir(tmp_path / "checkpoints") == [name]
    serve({name: b"changed"})
    ct.testing.assert_close(load_url(url, map_location="cpu"), WEIGHTS)
    with pytest.raises(RuntimeError, match="SHA256 checksum"):
        load_url(url, tmp_path / "other", check_hash=True)
    assert os.listdir(tmp_path / "other") == []


def test_a_download_that_is_cut_short_keeps_the_old_file(tmp_path, serve, monkeypatch, content):
    def send_part(handler, source, connection):
        connection.write(source.read(10))

    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "copyfile", send_part)
    (old := tmp_path / "net.pth").write_bytes(b"old")
    with pytest.raises(RuntimeError, match=f"10 of {len(content)} bytes"):
        ct.hub.download_url_to_file(serve({"net.pth": content}) + "net.pth", old)
    assert old.read_bytes() == b"old"


def test_code_is_not_fetched():
    with pytest.raises(NotImplementedError, match=r"Cotan lacks hub\.load"):
        ct.hub.load("owner/repository", "model")
