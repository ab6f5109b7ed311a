"""Other sites' pages, and Label Studio."""

import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import pytest

from evergrow import SettingsError
from evergrow.server.label_studio.routes import MAX_TASKS_PER_REQUEST
from http_support import running
from serving_support import command, files_holding, png, serving, settled, stored, teach, uploads
from support import FIRST

CONFIG = """<View><Image name="photo" value="$url"/><Choices name="kind" toName="photo">
<Choice value="Red" alias="r"/><Choice value="green"/><Choice value="blue"/></Choices></View>"""
PERSONAL_TOKEN = "a.b.c"


@contextmanager
def label_studio(elsewhere="", tasks=(), is_up=lambda: True):
    """Run a fake Label Studio, and yield its address and the paths that it was asked for.

    `/away` redirects elsewhere, and `/moved` within it.

    `tasks` are those of its project 7, which it lists two at a time.
    """
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, content=b"", **headers):
            asked.append(self.path)
            self.send_response(status)
            for pair in headers.items():
                self.send_header(*pair)
            self.end_headers()
            self.wfile.write(content)

        def do_POST(self):
            is_right = json.loads(self.rfile.read(int(self.headers["content-length"]))) == {"refresh": PERSONAL_TOKEN}
            self.answer(200 if is_right else 401, b'{"access": "short"}')

        def do_GET(self):
            targets = {"/away": f"{elsewhere}/data/red-1.png", "/moved": "/data/red-1.png"}
            if self.headers["authorization"] not in ("Token legacy", "Bearer short"):
                self.answer(401)
            elif not is_up():
                self.answer(503)
            elif self.path == "/api/projects/7/":
                self.answer(200, json.dumps({"label_config": CONFIG}).encode())
            elif self.path.startswith("/api/tasks/?project=7&"):
                page = int(dict(parse_qsl(self.path))["page"])
                self.answer(200, json.dumps({"tasks": tasks[2 * page - 2 : 2 * page], "total": len(tasks)}).encode())
            elif self.path == "/gone.png":
                self.answer(404)
            elif self.path in targets:
                self.answer(302, location=targets[self.path])
            else:
                colour, number = self.path.removeprefix("/data/").removesuffix(".png").split("-")
                self.answer(200, png(colour, int(number)))

        def log_message(self, *_):
            pass

    with running(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}", asked


def suggested(client, *addresses):
    message = {"label_config": CONFIG, "tasks": [{"data": {"url": address}} for address in addresses]}
    results = client.post("/predict", json=message).json()["results"]
    return [(each["result"] and each["result"][0]["value"]["choices"][0]) or None for each in results]


def submit(client, address, *choices, **more):
    annotation = {"result": [{"from_name": "kind", "type": "choices", "value": {"choices": choices}}], **more}
    message = {"action": "ANNOTATION_CREATED", "project": {"label_config": CONFIG}, "annotation": annotation}
    return client.post("/webhook", json=message | {"task": {"data": {"url": address}}}).status_code


@pytest.mark.parametrize("key", ["", PERSONAL_TOKEN])
def test_a_submitted_label_changes_the_next_suggestion(tmp_path, siglip, monkeypatch, key):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", key)
    with label_studio() as (address, _), serving(tmp_path / "shop", siglip, "secret", label_studio=address) as client:
        setup = {"schema": CONFIG, "access_token": "disabled" if key else "legacy"}
        assert client.post("/setup", json=setup).status_code == 401
        client.auth = "anyone", "secret"
        assert client.get("/api/model").status_code == 401
        before = client.post("/setup", json=setup).json()["model_version"]
        assert suggested(client, "/data/red-0.png") == [None]
        for number in range(4):
            submit(client, f"/data/red-{number}.png", "r")
            submit(client, f"{address}/data/blue-{number}.png", "green")
        assert suggested(client, "/data/red-0.png", "/data/blue-0.png") == ["r", "green"]
        assert client.post("/setup", json=setup).json()["model_version"] != before
        for number in range(4):
            submit(client, f"/data/blue-{number}.png", "blue")
        assert [
            submit(client, "/data/cyan-0.png", "blue", was_cancelled=True),
            submit(client, "/data/cyan-0.png", "r", "blue"),
        ] == [200, 400]
        assert suggested(client, "/data/blue-0.png") == ["blue"]
    assert stored(tmp_path / "shop") == {"Red": 4, "blue": 4}


def test_photos_come_only_from_the_named_address(tmp_path, siglip, monkeypatch, caplog):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "legacy")
    with label_studio() as (other, asked), label_studio(other) as (address, _):  # noqa: SIM117
        with serving(tmp_path / "shop", siglip, label_studio=address) as client:
            teach(client, FIRST, 12)
            file = tmp_path / "red.png"
            file.write_bytes(png("red"))
            away = [
                f"{other}/data/red-1.png",
                other.removeprefix("http:"),
                f"{address}@{other[7:]}/",
                "/away",
                file.as_uri(),
            ]
            assert suggested(client, "/moved", *away) == ["r", *[None] * 5]
            assert client.post("/predict", json={"tasks": 3}).status_code == 422
            assert "one Choices tag" in client.post("/setup", json={"schema": "<View/>"}).json()["detail"]
    assert asked == []
    assert caplog.text.count("so it is not fetched") == 5


def test_a_large_request_gets_one_result_so_that_label_studio_asks_for_each_task(tmp_path, siglip, monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "legacy")
    with label_studio() as (address, _), serving(tmp_path / "shop", siglip, label_studio=address) as client:
        teach(client, FIRST, 12)
        addresses = ["/data/red-1.png"] * MAX_TASKS_PER_REQUEST
        assert suggested(client, *addresses) == ["r"] * MAX_TASKS_PER_REQUEST
        assert suggested(client, *addresses, "/data/green-1.png") == ["r"]


def task_of(number, colour, *choices):
    """A task that has just been labelled."""
    result = [{"from_name": "kind", "type": "choices", "value": {"choices": choices or [colour]}}]
    annotation = {"result": result, "updated_at": datetime.now(UTC).isoformat()}
    return {"id": number, "data": {"url": f"/data/{colour}-{number}.png"}, "annotations": [annotation]}


def submit_in_bulk(client, tasks):
    message = {"action": "ANNOTATIONS_CREATED", "project": {"id": 7, "label_config": CONFIG}, "task": tasks}
    return client.post("/webhook", json=message | {"annotation": [task["annotations"][0] for task in tasks]})


def caught_up(client):
    """A suggestion waits for all the labels before it."""
    suggested(client)
    settled(client)


@pytest.fixture
def with_key(monkeypatch):
    monkeypatch.setenv("LABEL_STUDIO_API_KEY", "legacy")


@pytest.mark.usefixtures("with_key")
def test_acknowledged_labels_outlast_an_outage_and_a_stop(shop, siglip):
    is_up = threading.Event()
    with label_studio(is_up=is_up.is_set) as (address, _):
        with serving(shop, siglip, label_studio=address) as client:
            assert {submit(client, f"/data/blue-{number}.png", "blue") for number in range(20)} == {200}
        is_up.set()
        with serving(shop, siglip, label_studio=address) as client:
            caught_up(client)
    assert stored(shop) == {"blue": 20}


@pytest.mark.usefixtures("with_key")
def test_a_queued_label_is_dropped_when_its_class_is_erased(shop, siglip):
    is_up = threading.Event()
    with label_studio(is_up=is_up.is_set) as (address, _):
        with serving(shop, siglip, label_studio=address) as client:
            teach(client, ["red", "blue"])
            assert submit(client, "/data/blue-50.png", "blue") == 200
        command("remove", shop, "blue", "--no-undo")
        is_up.set()
        with serving(shop, siglip, label_studio=address) as client:
            caught_up(client)
    assert stored(shop) == {"red": 6}
    assert files_holding(shop, b"blue") == []


@pytest.mark.usefixtures("with_key")
def test_labels_in_bulk_are_learned_and_a_bad_one_hinders_no_other(shop, siglip, caplog):
    gone = task_of(1, "blue") | {"data": {"url": "/gone.png"}}
    tasks = [gone, task_of(2, "blue", "blue", "green"), task_of(3, "blue"), task_of(4, "green")]
    with label_studio() as (address, _), serving(shop, siglip, label_studio=address) as client:
        assert submit_in_bulk(client, tasks).status_code == 200
        caught_up(client)
    assert stored(shop) == {"blue": 1, "green": 1}
    assert "task 1 was not learned" in caplog.text
    assert "task 2 was not learned" in caplog.text


@pytest.mark.usefixtures("with_key")
def test_a_start_catches_up_on_missed_labels_and_reverts_no_correction(shop, siglip):
    tasks = [task_of(1, "blue")]  # this one is from before the project was connected
    with label_studio(tasks=tasks) as (address, _):
        with serving(shop, siglip, label_studio=address) as client:
            client.post("/setup", json={"schema": CONFIG, "project": "7.1700000000"})
            tasks += [task_of(2, "blue"), task_of(3, "green"), task_of(4, "green")]
            submit_in_bulk(client, tasks[1:])
            caught_up(client)
        command("remove", shop, "blue", "--no-undo")
        tasks[3:] = [task_of(4, "green", "r"), task_of(5, "green"), task_of(6, "green")]
        with serving(shop, siglip, label_studio=address) as client:
            caught_up(client)
    assert stored(shop) == {"green": 3, "Red": 1}
    assert files_holding(shop, b"blue") == []


def test_a_webhook_without_the_token_is_logged_once(shop, siglip, caplog):
    with label_studio() as (address, _), serving(shop, siglip, "secret", label_studio=address) as client:
        assert [submit(client, "/data/red-1.png", "r") for _ in range(3)] == [401] * 3
    assert caplog.text.count("A webhook was refused") == 1


def test_the_protocol_is_off_unless_it_is_asked_for(tmp_path, siglip):
    with serving(tmp_path / "shop", siglip) as client:
        assert client.post("/setup", json={"schema": CONFIG}).status_code == 404


def test_only_a_named_site_may_call_the_api(tmp_path, siglip):
    def origin(site):
        return {"origin": site, "sec-fetch-site": "cross-site"}

    with serving(tmp_path / "shop", siglip, "secret", origins=["https://Shop.example:443/page"]) as client:
        asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
        assert client.options("/api/predict", headers=origin("https://shop.example") | asking).status_code == 200
        assert client.get("/api/model", headers=origin("https://shop.example")).status_code == 401
        client.headers["authorization"] = "Bearer secret"
        teach(client, FIRST)
        own, other = (
            client.post("/api/predict", files=uploads(["red"]), headers=origin(f"https://{site}.example"))
            for site in ("shop", "other")
        )
        assert own.status_code == 200
        assert own.headers["access-control-allow-origin"] == "https://shop.example"
        assert other.status_code == 403
        assert "--allow-origin https://other.example" in other.text
    with (
        pytest.raises(SettingsError, match="not the address"),
        serving(tmp_path / "shop", siglip, origins=["*"]),
    ):
        pass
