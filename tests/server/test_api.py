import io
import json
import re
import socket
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import httpx2
import numpy as np
import pytest
from PIL import Image

from evergrow import Classifier
from evergrow.cli import main
from evergrow.research.training.loop import Trainer
from evergrow.server import batching, guard, jobs
from evergrow.server import requests as upload_limits
from evergrow.storage.model_folder import ModelFolder
from evergrow.view import ModelView
from serving_support import png, serving, teach, until, uploads
from support import FIRST, SECOND, contents, picture, pictures, screenshot


def labels(client, *colours):
    return [
        line["label"] for line in client.post("/api/predict", files=uploads(colours, start=99)).json()["predictions"]
    ]


def test_a_new_model_starts_empty_and_is_made_by_its_first_change(shop, siglip):
    with serving(shop, siglip) as client:
        assert client.get("/api/model").json()["classes"] == []
        assert not shop.exists()
        refused = client.post("/api/predict", files=uploads(["red"]))
        assert refused.status_code == 409
        assert "learned nothing yet" in refused.json()["detail"]
        assert client.post("/api/add", json={"classes": ["class 7"]}).json()["needs_photos"]
        assert client.post("/api/add", json={"classes": ["red"]}).json()["classes"] == ["red"]
        assert client.get("/api/model").json() == ModelFolder(shop).summary().info()


def test_predictions_are_those_of_the_library(client, shop):
    files = [*uploads(["red", "blue"]), ("images", ("../broken.png", b"no image"))]
    *lines, broken = client.post("/api/predict?top_k=2&reject_unknown=true", files=files).json()["predictions"]
    own = Classifier.load(shop, precision="float32").predict([png("red"), png("blue")], top_k=2, reject_unknown=True)
    assert [(line["path"], line["label"]) for line in lines] == [("red-0.png", "red"), ("blue-0.png", None)]
    for line, best in zip(lines, own, strict=True):
        assert line.keys() == asdict(best).keys() - {"similar", "box", "time", "score", "anomaly"}
        assert (line["confidence"], line["novelty"]) == pytest.approx((best.confidence, best.novelty), abs=1e-3)
    assert broken["path"] == "../broken.png"
    assert set(broken) == {"path", "error"}


def test_every_correction_is_on_disk_and_in_effect_when_it_is_answered(client, shop):
    def stored():
        info = ModelFolder(shop).summary().info()
        assert info == client.get("/api/model").json()
        return info["images"]

    client.post("/api/learn", files=uploads(["blue"], 3), data={"label": "red"})
    moved = client.post("/api/learn", files=uploads(["blue"], 3), data={"label": "blue"}).json()
    assert moved["moved"] == 3
    assert stored() == {"green": 6, "red": 6, "blue": 3}
    assert labels(client, "blue") == ["blue"]
    client.post("/api/forget", files=uploads(["blue"]))
    client.post("/api/rename", json={"old": "blue", "new": "cyan"})
    client.post("/api/merge", json={"classes": ["red"], "into": "green"})
    assert stored() == {"green": 12, "cyan": 2}
    removed = client.post("/api/remove", json={"classes": ["cyan"]}).json()
    assert client.post("/api/undo", json={"stamp": moved["stamp"]}).status_code == 409
    assert client.post("/api/undo", json={"steps": 3, "stamp": removed["stamp"]}).json()["classes"] == [*FIRST, "blue"]
    assert client.get("/api/history").json()["history"][0]["description"] == "Forgot 1 photo of blue."
    assert client.post("/api/undo").status_code == 200
    assert stored()["blue"] == 3


def test_a_change_by_the_command_appears_without_a_restart(client, shop):
    for line, expected in (["rename", str(shop), "red", "rose"], "rose"), (["undo", str(shop)], "red"):
        with pytest.raises(SystemExit, match="0"):
            main(line)
        assert labels(client, "red") == [expected]


def test_requests_are_gathered_into_batches_and_a_full_queue_is_refused(client, monkeypatch):
    gate = threading.Event()
    sizes = []
    real = ModelView.predict
    monkeypatch.setattr(batching, "MAX_WAITING", 5)
    monkeypatch.setattr(
        ModelView, "predict", lambda *given: (sizes.append(len(given[1])), gate.wait(60), real(*given))[-1]
    )
    with ThreadPoolExecutor(6) as pool:
        first = pool.submit(labels, client, "red")
        until(lambda: sizes)
        others = [pool.submit(labels, client, FIRST[number % 2]) for number in range(5)]
        until(lambda: 'evergrow_waiting{kind="images"} 5.0' in client.get("/metrics").text)
        refused = client.post("/api/predict", files=uploads(["red"]))
        gate.set()
    assert refused.status_code == 503
    assert refused.headers["retry-after"] == "1"
    assert sizes == [1, 5]
    assert [each.result()[0] for each in (first, *others)] == ["red", *FIRST, *FIRST, "green"]
    assert "evergrow_predictions_total 6.0" in client.get("/metrics").text


def test_training_is_a_job_beside_which_predictions_go_on_and_which_can_be_cancelled(shop, siglip, monkeypatch):
    gate = threading.Semaphore(1)
    real = Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *given: (gate.acquire(timeout=60), real(*given)))
    monkeypatch.setattr(jobs, "MAX_WAITING", 1)
    task = {"files": uploads(SECOND, 6), "data": {"label": sorted(SECOND * 6)}, "headers": {"prefer": "respond-async"}}
    with serving(shop, siglip, recipe="tuned", settings={"least_error": 0}) as client:
        teach(client, FIRST)
        before = contents(shop)
        started = client.post("/api/learn", **task)
        assert started.status_code == 202
        job = started.headers["location"]
        until(lambda: client.get(job).json().items() >= {"stage": "Task 3, training", "done": 16}.items())
        assert labels(client, "red") == ["red"]
        assert client.post("/api/remove", json={"classes": ["red"]}).status_code == 503
        client.delete(job)
        gate.release(100)
        until(lambda: client.get(job).json()["state"] == "cancelled")
        assert contents(shop) == before
        client.post("/api/learn", **task)
        until(lambda: labels(client, "blue") == ["blue"])


def test_bad_requests_are_refused_by_their_cause_and_change_nothing(client, shop, monkeypatch):
    monkeypatch.setattr(guard, "MAX_UPLOAD_BYTES", 100_000)
    monkeypatch.setattr(upload_limits, "MAX_PHOTO_BYTES", 20_000)
    before = contents(shop)
    good = uploads(["blue"])
    broken = [("images", ("a.jpg", b"no image"))]
    multipart = {"content-type": "multipart/form-data; boundary=b"}
    chunks = [b'--b\r\nContent-Disposition: form-data; name="images"; filename="a"\r\n\r\n', *[bytes(60_000)] * 2]
    for path, request, status, cause in [
        ("predict", {"files": broken}, 400, "a.jpg"),
        ("predict", {}, 422, "images"),
        ("predict", {"data": {"images": str(shop / "manifest.json")}}, 422, "images"),
        ("predict?top_k=0", {"files": good}, 400, "top_k"),
        ("predict?min_confidence=nan", {"files": good}, 400, "min_confidence"),
        ("predict", {"files": broken * 129}, 413, "at most 128"),
        ("predict", {"files": [("images", ("a.jpg", bytes(30_000)))]}, 413, "a.jpg is larger"),
        ("predict", {"files": good * 30}, 413, "fewer photos"),
        ("predict", {"content": iter(chunks), "headers": multipart}, 413, "fewer photos"),
        ("learn", {"files": good + broken, "data": {"label": "blue"}}, 400, "a.jpg"),
        ("learn", {"files": good}, 422, "label"),
        ("learn", {"files": good, "data": {"label": ["a", "b"]}}, 400, "2 labels"),
        ("learn", {"files": good, "data": {"label": "a\x1b"}}, 400, "printable"),
        ("learn", {"files": good, "data": {"label": "a" * 201}}, 400, "200 characters"),
        ("forget", {"files": good}, 400, "no record of blue-0.png"),
        ("rename", {"json": {"old": "rot", "new": "rose"}}, 400, "no class named rot"),
        ("rename", {"content": "{", "headers": {"content-type": "application/json"}}, 422, "JSON"),
        ("undo", {"json": {"steps": 9}}, 409, "can go back 1 step"),
    ]:
        answer = client.post(f"/api/{path}", **request)
        assert answer.status_code == status, (path, answer.text)
        assert cause in answer.json()["detail"], (path, answer.text)
    assert contents(shop) == before
    assert client.get("/api/jobs/none").status_code == 404


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "shop.example"},
        {"host": "127.0.0.1.example"},
        {"origin": "http://shop.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_another_host_or_site_is_refused(shop, siglip, headers):
    with serving(shop, siglip) as client:
        assert client.post("/api/add", json={"classes": ["red"]}, headers=headers).status_code == 403
        assert client.get("/api/model", headers=headers).status_code == 403
        assert client.get("/api/model", headers={"origin": str(client.base_url).rstrip("/")}).status_code == 200
        link = {"sec-fetch-site": "cross-site", "sec-fetch-mode": "navigate"}
        assert client.get("/", headers=link).status_code == 200
        assert not shop.exists()


def test_a_token_guards_every_route_that_reveals_the_model(shop, siglip):
    with serving(shop, siglip, token="secret") as client:
        for path in ("/api/model", "/api/page/overview", "/metrics"):
            given = ({}, {"authorization": "Bearer secre"}, {"authorization": "Bearer secret", "host": "shop.example"})
            assert [client.get(path, headers=headers).status_code for headers in given] == [401, 401, 200]


def test_a_read_only_server_changes_nothing(client, shop, siglip):
    with serving(shop, siglip, read_only=True) as reader:
        assert labels(reader, "red") == ["red"]
        assert reader.post("/api/undo").status_code == 403


def test_the_download_is_a_model_without_its_past(client, tmp_path):
    zipfile.ZipFile(io.BytesIO(client.get("/api/download").content)).extractall(tmp_path / "copy")
    assert Classifier.load(tmp_path / "copy/shop").classes == FIRST
    assert len(contents(tmp_path / "copy")) == 3


def test_the_command_refuses_what_it_cannot_serve(shop, capsys, monkeypatch):
    monkeypatch.delenv("EVERGROW_TOKEN", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, cause in [
            ("--host 0.0.0.0", "EVERGROW_TOKEN"),
            (f"--port {taken.getsockname()[1]}", "Choose another port"),
            ("--port 0 --read-only", "is not a model"),
            ("--port 0 --set epoch=1", "Did you mean epochs?"),
            (f"--port 0 --photos {shop}/photos", "inside the other"),
            ("--port 0 --photos kept --no-photos", "contradict"),
        ]:
            with pytest.raises(SystemExit, match="2"):
                main(["serve", str(shop), *flags.split()])
            assert cause in capsys.readouterr().err


def test_an_acknowledged_change_survives_a_kill(shop, tiny):
    tiny("fast").learn(pictures(FIRST)).save(shop)
    command = [sys.executable, "-m", "evergrow", "serve", shop, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://[\d.]+:\d+", line)))
            with httpx2.Client(base_url=address, timeout=120, trust_env=False) as client:
                assert "/api/predict" in json.loads(client.get("/openapi.json").text)["paths"]
                teach(client, ["blue"])
        finally:
            server.kill()
    assert Classifier.load(shop).classes == [*FIRST, "blue"]


@pytest.mark.parametrize("parts", [{"box": "0,0,0.5,1"}, {"grid": "2x3"}, {"box": "0.5,0,1,1", "grid": "1x2"}])
def test_predict_answers_for_a_box_or_a_grid_as_the_library_does(client, shop, parts):
    halves = np.hstack([picture("red"), picture("green")])
    photo = io.BytesIO()
    Image.fromarray(halves).save(photo, "PNG")
    files = [("images", ("broken.png", b"no image")), ("images", ("halves.png", photo.getvalue()))]
    broken, *lines = client.post("/api/predict", params=parts, files=files).json()["predictions"]
    expected = Classifier.load(shop, precision="float32").predict(halves, **parts)
    assert broken["path"] == "broken.png"
    assert [(line["label"], tuple(line["box"])) for line in lines] == [(best.label, best.box) for best in expected]
    assert {line["path"] for line in lines} == {"halves.png"}


@pytest.mark.parametrize(("query", "status"), [("box=1,2", 400), ("grid=0x1", 400), ("grid=20x20", 413)])
def test_predict_refuses_parts_that_it_cannot_take(client, query, status):
    assert client.post(f"/api/predict?{query}", files=uploads(["red"])).status_code == status


def test_predictions_have_the_models_stamp_and_the_documented_type(client):
    stamp = client.post("/api/rename", json={"old": "red", "new": "rose"}).json()["stamp"]
    files = [*uploads(["red"]), ("images", ("broken.png", b"no image"))]
    answer = client.post("/api/predict?similar=1&grid=1x1", files=files).json()
    assert answer["stamp"] == stamp
    document = client.get("/openapi.json").json()
    response = document["paths"]["/api/predict"]["post"]["responses"]["200"]["content"]["application/json"]
    assert response["schema"]["$ref"].endswith("/Predictions")
    schemas = document["components"]["schemas"]
    assert answer.keys() == schemas["Predictions"]["properties"].keys()
    assert answer["predictions"][0].keys() | {"time", "score", "anomaly"} == schemas["Prediction"]["properties"].keys()
    assert answer["predictions"][1].keys() == schemas["UnreadablePhoto"]["properties"].keys()


def test_every_route_refuses_a_query_parameter_that_it_lacks(client):
    paths = client.get("/openapi.json").json()["paths"] | {"/api/page/status": ["get"], "/api/page/act": ["post"]}
    for path, methods in paths.items():
        for method in methods:
            answer = client.request(method, re.sub(r"{\w+}", "0" * 16, path), params={"min_confidance": 1})
            assert answer.status_code == 422, path
            assert "min_confidance" in answer.json()["detail"], path


@pytest.mark.parametrize(
    ("path", "body", "unknown"),
    [
        ("/api/predict", {"files": uploads(["red"]), "data": {"top_k": "2"}}, "top_k"),
        ("/api/inbox", {"files": uploads(["red"]), "data": {"labels": "red"}}, "labels"),
        ("/api/undo", {"json": {"step": 2}}, "step"),
        ("/api/undo", {"data": {"steps": "2"}}, "JSON"),
        ("/api/add", {"json": {"classes": ["blue"], "lookslike": "the sky"}}, "lookslike"),
    ],
)
def test_a_field_that_a_route_lacks_is_refused_and_nothing_changes(client, shop, path, body, unknown):
    before = contents(shop)
    answer = client.post(path, **body)
    assert answer.status_code == 422
    assert unknown in answer.json()["detail"]
    assert contents(shop) == before


def test_forget_takes_the_id_that_it_gives_for_a_similar_photo(client):
    client.post("/api/learn", files={"images": screenshot("Session expired")}, data={"label": "expired"})
    refused = client.post("/api/forget", files={"images": screenshot("Login successful")})
    assert refused.status_code == 400
    (example,) = re.findall(r"[0-9a-f]{16}", refused.json()["detail"])
    assert client.post("/api/forget", data={"example": example}).json()["classes"] == FIRST
