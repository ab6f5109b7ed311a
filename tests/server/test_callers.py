"""Other sites' pages, and Label Studio."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from evergrow import SettingsError
from serving_support import png, serving, stored, teach, uploads
from support import FIRST

CONFIG = """<View><Image name="photo" value="$url"/><Choices name="kind" toName="photo">
<Choice value="Red" alias="r"/><Choice value="green"/><Choice value="blue"/></Choices></View>"""
PERSONAL_TOKEN = "a.b.c"


@contextmanager
def label_studio(elsewhere=""):
    """Gives its address, and the paths that it was asked for. `/away` redirects elsewhere, and `/moved` within it."""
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
            elif self.path in targets:
                self.answer(302, location=targets[self.path])
            else:
                colour, number = self.path.removeprefix("/data/").removesuffix(".png").split("-")
                self.answer(200, png(colour, int(number)))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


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
            (file := tmp_path / "red.png").write_bytes(png("red"))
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
    assert (asked, caplog.text.count("so it is not fetched")) == ([], 5)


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
        assert (own.status_code, own.headers["access-control-allow-origin"]) == (200, "https://shop.example")
        assert (other.status_code, "--allow-origin https://other.example" in other.text) == (403, True)
    with pytest.raises(SettingsError, match="is no site"), serving(tmp_path / "shop", siglip, origins=["*"]):
        pass
