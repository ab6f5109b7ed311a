import errno
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from evergrow import Classifier
from evergrow.errors import as_option, command_line_wording
from evergrow.server import app
from evergrow.server.served import ServerOptions
from evergrow.storage.model_folder import ModelFolder
from serving_support import command, serving, teach, until, uploads
from support import FIRST, pictures


@pytest.fixture
def shop(tmp_path, tiny):
    tiny("fast").learn(pictures(FIRST)).save(tmp_path / "shop")
    return tmp_path / "shop"


@pytest.fixture
def client(tmp_path, siglip):
    with serving(tmp_path / "new", siglip, token="secret") as client:
        client.headers["authorization"] = "Bearer secret"
        yield client


@pytest.mark.parametrize(
    ("host", "origin", "site", "status"),
    [
        ("shop.example", "https://shop.example:8443", "same-origin", 200),
        ("shop.example", "https://shop.example:9443", "same-site", 403),
        ("shop.example", "https://other.example:8443", "cross-site", 403),
        ("shop.example", "https://other.example:8443", "same-origin", 403),
        ("localhost", "http://localhost:3000", "same-site", 403),
        ("localhost", "http://localhost:3000", None, 403),
    ],
)
def test_only_its_own_page_passes_a_proxy_that_drops_the_port(client, host, origin, site, status):
    headers = {"host": host, "origin": origin} | ({"sec-fetch-site": site} if site else {})
    assert client.get("/api/model", headers=headers).status_code == status


def test_a_full_disk_during_an_upload_asks_to_try_again(client, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "rollover", full)
    answer = client.post("/api/learn", files={"images": ("a.png", bytes(2**20 + 1))}, data={"label": "red"})
    assert answer.status_code == 503
    assert answer.headers["retry-after"] == "1"
    assert "No space left" in answer.text


def test_too_many_photos_give_413_and_a_broken_form_does_not(client):
    assert client.post("/api/learn", files=[("images", ("a", b"a"))] * 1001, data={"label": "red"}).status_code == 413
    assert client.post("/api/learn", content="a", headers={"content-type": "multipart/form-data"}).status_code == 400


def test_metrics_name_a_route_by_its_whole_pattern(client):
    client.post("/api/predict", files=uploads(["red"]))
    for path in ("/api/jobs/7", "/api/nothing"):
        client.get(path)
    routes = set(re.findall(r'route="(.*?)"', client.get("/metrics").text))
    assert routes == {"/health", "/api/predict", "/api/jobs/{job}", "other"}


def test_error_responses_name_no_option_of_the_command(shop, monkeypatch):
    named = []
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: named.append(as_option("top_k")))
    with command_line_wording():
        app.serve(ServerOptions(shop, device="cpu"), "127.0.0.1", 0)
    assert named == ["top_k"]


@contextmanager
def interrupted_with_changes_waiting(shop):
    """Return the server and two requests, which wait for the model's lock until the block ends."""
    command = [sys.executable, "-m", "evergrow", "serve", shop, "--port", "0"]
    with ThreadPoolExecutor() as pool, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.]+:\d+", line)))
            with httpx2.Client(base_url=address, timeout=60, trust_env=False) as client:
                with ModelFolder(shop).locked():
                    asked = [
                        pool.submit(client.post, "/api/rename", json={"old": old, "new": old * 2}) for old in FIRST
                    ]
                    while 'kind="changes"} 2.0' not in client.get("/metrics").text:
                        time.sleep(0.02)
                    server.send_signal(signal.SIGINT)
                    time.sleep(1)
                    yield server, asked
                assert server.wait(60) == 130
        finally:
            server.kill()


def test_ctrl_c_cancels_the_changes_that_wait_and_says_so(shop):
    with interrupted_with_changes_waiting(shop) as (_, asked):
        pass
    assert [request.result().status_code for request in asked] == [409, 409]
    assert Classifier.load(shop).classes == FIRST


def test_a_second_ctrl_c_ends_at_once_and_nothing_is_changed_later(shop):
    with interrupted_with_changes_waiting(shop) as (server, asked):
        server.send_signal(signal.SIGINT)
        assert all(isinstance(request.exception(30), httpx2.TransportError) for request in asked)
    assert Classifier.load(shop).classes == FIRST


def test_a_server_starts_on_a_full_disk_and_predicts_and_counts(shop, backbone, monkeypatch):
    with serving(shop, backbone) as client:
        teach(client, ["blue"])
    command("rename", shop, "blue", "sky")  # so the folder of photos is behind

    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    connect = sqlite3.connect
    monkeypatch.setattr(Path, "touch", no_space)
    monkeypatch.setattr(Path, "mkdir", lambda path, **_: path.is_dir() or no_space())
    monkeypatch.setattr(sqlite3, "connect", lambda file, **more: connect(f"file:{file}?mode=ro", uri=True, **more))
    with serving(shop, backbone, collect=True) as client:
        assert client.post("/api/predict", files=uploads(["red", "cyan"], start=50)).status_code == 200
        until(lambda: client.get("/api/page/status").json()["trouble"])
        assert "evergrow_unknown_share 0.5" in client.get("/metrics").text
        assert client.get("/api/page/usage").json()["classes"] == [{"name": "red", "photos": 1}]
        assert client.post("/api/rename", json={"old": "red", "new": "rose"}).status_code == 503


def test_every_upsert_names_its_target_as_sqlite_3_34_requires(shop, backbone, monkeypatch):
    statements = []
    connect = sqlite3.connect

    def traced(*given, **more):
        connection = connect(*given, **more)
        connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    with serving(shop, backbone) as client:
        teach(client, ["blue"])
        client.post("/api/predict", files=uploads(["red"]))
    upserts = {statement for statement in statements if "DO UPDATE" in statement}
    assert {statement.split()[2] for statement in upserts} == {"photos", "answers"}
    assert all("ON CONFLICT (" in statement for statement in upserts)
