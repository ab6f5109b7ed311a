"""The commands that take an exported file."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import onnx
import pytest

from evergrow import Classifier, ModelError
from serving_support import settled, uploads
from support import FIRST, SECOND, contents, export_onnx, write_folders

WITHOUT_TORCH = [sys.executable, "-c", "import sys; sys.modules['torch'] = None; from evergrow.cli import main; main()"]


@pytest.fixture(scope="module")
def exported(siglip, tmp_path_factory):
    root = tmp_path_factory.mktemp("exported")
    write_folders(root / "private", FIRST + SECOND)
    model = Classifier(backbone=siglip, image_size=32, device="cpu", precision="float32")
    model.learn(root / "private", classes=FIRST).learn(root / "private", classes=SECOND).save(root / "shop")
    export_onnx(root / "shop", root / "shop.onnx")
    return root


@pytest.fixture(autouse=True)
def shop(evergrow, exported):
    shutil.copytree(exported / "shop", "shop")
    shutil.copy(exported / "shop.onnx", "shop.onnx")
    write_folders(Path("inbox"), ["red", "blue", "black"], 7, start=3)
    Path("inbox/red/broken.png").write_text("no image")


def without_torch(line):
    return subprocess.run([*WITHOUT_TORCH, *line.split()], capture_output=True, text=True)


def close_to(value):
    if isinstance(value, dict):
        return {key: close_to(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(close_to, value))
    return pytest.approx(value, abs=2e-3) if isinstance(value, float) else value


def test_an_export_predicts_like_its_folder(evergrow):
    flags = "inbox --format jsonl --top-k 2 --reject-unknown"
    own = evergrow(f"predict shop {flags} --precision float32")
    ended = without_torch(f"predict shop.onnx {flags}")
    lines = list(map(json.loads, ended.stdout.splitlines()))
    assert ended.returncode == 1
    assert lines == close_to(list(map(json.loads, own.out.splitlines())))
    assert {line.get("unknown") for line in lines} == {True, False, None}


def test_an_export_has_the_same_evaluation_and_info_as_its_folder(evergrow):
    own = json.loads(evergrow("evaluate shop inbox --json --precision float32").out)
    assert json.loads(without_torch("evaluate shop.onnx inbox --json --report page.html").stdout) == close_to(
        own | {"already_learned": 0}
    )
    assert own["already_learned"] == 6
    assert own["unknown_classes"] == ["black"]
    assert Path("page.html").exists()
    exported = json.loads(without_torch("info shop.onnx --json").stdout)
    own = json.loads(evergrow("info shop --json").out)
    assert {key for key in own if exported[key] != own[key]} == {"backbone", "recipe", "examples"}


def test_sort_fills_the_same_folders(evergrow):
    evergrow("sort shop inbox --out own --precision float32")
    without_torch("sort shop.onnx inbox --out exported")
    own, exported = ({file.relative_to(top) for file in Path(top).rglob("*.png")} for top in ("own", "exported"))
    assert len(exported) == 21
    assert exported == own


def test_a_served_file_predicts_follows_its_replacement_and_changes_nothing(evergrow):
    with subprocess.Popen([*WITHOUT_TORCH, "serve", "shop.onnx", "--port", "0"], stderr=subprocess.PIPE) as server:
        try:
            address = re.search(r"http://[\d.]+:\d+", server.stderr.readline().decode())[0]
            with httpx2.Client(base_url=address, timeout=60, trust_env=False) as client:
                assert client.post("/api/inbox", files=uploads(["red"])).status_code == 200
                settled(client)
                assert [line["label"] for line in client.get("/api/inbox").json()["photos"]] == ["red"]
                assert client.get("/api/page/overview").json()["read_only"]
                assert client.post("/api/learn", files=uploads(["red"]), data={"label": "a"}).status_code == 403
                assert client.get("/api/download").content == Path("shop.onnx").read_bytes()
                evergrow("rename shop red crimson")
                evergrow("export shop shop.onnx")
                (best,) = client.post("/api/predict", files=uploads(["red"])).json()["predictions"]
                assert best["label"] == "crimson"
        finally:
            server.terminate()


def test_the_file_does_not_say_where_the_photos_were():
    assert b"private" in b"".join(contents(Path("shop")).values())
    assert b"private" not in Path("shop.onnx").read_bytes()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict absent.onnx inbox", "does not exist"),
        ("serve absent.onnx --port 0", "does not exist"),
        ("predict cut.onnx inbox", "cut.onnx cannot be opened"),
        ("predict earlier.onnx inbox", "lacks evergrow's metadata"),
        ("predict foreign.onnx inbox", "lacks evergrow's metadata"),
        ("predict shop.onnx inbox --precision int8 --device cuda", "Leave --device and --precision out"),
        ("serve shop.onnx --port 0 --photos kept", "Leave --photos out"),
        ("learn shop.onnx first", "shop.onnx"),
        ("history shop.onnx", "is an exported file"),
    ],
)
def test_what_a_file_cannot_do_is_refused_in_one_line(evergrow, line, message):
    before = Path("shop.onnx").read_bytes()
    Path("cut.onnx").write_bytes((before)[:5000])
    for name, kept in ("earlier", ["classes", "preprocessing"]), ("foreign", []):
        model = onnx.load("shop.onnx")
        onnx.helper.set_model_props(model, dict.fromkeys(kept, "[]"))
        onnx.save(model, f"{name}.onnx")
    status, _, err = evergrow(line)
    assert status == 2, err
    assert message in err, err
    assert err.count("\n") == 1, err
    assert Path("shop.onnx").read_bytes() == before, err


def test_a_models_folder_may_be_named_like_a_file(evergrow):
    Path("shop").rename("folder.onnx")
    assert evergrow("predict folder.onnx first").status == 0
    with pytest.raises(ModelError, match="is an exported file"):
        Classifier.edit("shop.onnx").__enter__()
