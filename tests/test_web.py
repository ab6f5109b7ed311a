"""The web export, in a real browser that may contact no other host."""

import shutil
import socket
import subprocess
from contextlib import contextmanager
from itertools import pairwise

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from evergrow import Classifier, ModelError, SettingsError
from evergrow.export import website
from http_support import hosted
from serving_support import until
from support import FIRST, SECOND, picture, pictures

needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="npm, which fetches ONNX Runtime Web, is not installed")
NGINX = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
THREAD_HEADERS = ["Cross-Origin-Opener-Policy same-origin", "Cross-Origin-Embedder-Policy require-corp"]
PREDICT = """async (count) => {
    const model = await (await import("./evergrow.js")).load();
    const files = await Promise.all([...Array(count).keys()].map(async (n) => (await fetch(`${n}.png`)).blob()));
    return Promise.all(files.map((file) => model.predict(file, { topK: 2 })));
}"""


def write_two_colour_photos(folder, count):
    """Write photos of random sizes that are hard to classify. Every tenth has to be rotated by its EXIF tag."""
    rng = np.random.default_rng(0)
    colour_pairs = list(pairwise(FIRST + SECOND))
    files = [folder / f"{number}.png" for number in range(count)]
    for number, file in enumerate(files):
        right_colour, left_colour = colour_pairs[number % len(colour_pairs)]
        pixels = picture(right_colour, number)
        pixels[:, : rng.integers(44)] = picture(left_colour, number)[:, :1]
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if number % 10 == 0 else 1
        Image.fromarray(pixels).resize(tuple(rng.integers(20, 200, 2))).save(file, exif=exif)
    return files


@needs_npm
@pytest.mark.parametrize("resize", ["squash", "crop"])
def test_the_browser_predicts_as_python_does(tiny, page, tmp_path, resize):
    model = tiny("default", resize=resize, details=False).learn(pictures(FIRST + SECOND))
    site = tmp_path / "site"
    model.export(site, web=True)
    files = write_two_colour_photos(site, 100)

    with hosted(site) as address:
        page.goto(address)
        answers = page.evaluate(PREDICT, len(files))

    same_labels = [answer["label"] == best.label for answer, best in zip(answers, model.predict(files), strict=True)]
    assert sum(same_labels) >= 98
    from_same_file = Classifier.load(site / "model.onnx").predict(files)
    differences = [abs(answer["novelty"] - best.novelty) for answer, best in zip(answers, from_same_file, strict=True)]
    assert np.median(differences) < 0.003


@contextmanager
def behind_nginx(folder, headers):
    """Serves the folder with the media types that the system's nginx comes with."""
    work = folder.with_name("nginx")
    work.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    temporary = "".join(f"{kind}_temp_path {work};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    site = f"listen 127.0.0.1:{port}; root {folder};" + "".join(f"add_header {header};" for header in headers)
    (work / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {work}/pid; events {{}} http {{ include /etc/nginx/mime.types;"
        f"default_type application/octet-stream; access_log off; {temporary} server {{ {site} }} }}"
    )
    with subprocess.Popen([NGINX, "-e", "stderr", "-c", work / "nginx.conf"]) as server:
        try:
            until((work / "pid").exists)
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.terminate()


@needs_npm
@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
@pytest.mark.parametrize("headers", [[], THREAD_HEADERS], ids=["one thread", "several threads"])
def test_the_export_runs_behind_nginx(tiny, page, tmp_path, headers):
    site = tmp_path / "site"
    tiny("default").learn(pictures(FIRST)).export(site, web=True)
    Image.fromarray(picture("red")).save(site / "0.png")
    page.add_init_script("Object.defineProperty(navigator, 'hardwareConcurrency', { value: 4 })")
    with behind_nginx(site, headers) as address:
        page.goto(address)
        assert page.evaluate("crossOriginIsolated") == bool(headers)
        assert page.evaluate(PREDICT, 1)[0]["label"] == "red"


@needs_npm
def test_the_browser_merges_tokens(tiny, siglip, page, tmp_path):
    site = tmp_path / "site"
    tiny("default", backbone=str(siglip)).learn(pictures(FIRST + SECOND)).export(site, web=True)
    assert b"TopK" in (site / "model.onnx").read_bytes()
    files = [site / f"{number}.png" for number in range(len(FIRST + SECOND))]
    for colour, file in zip(FIRST + SECOND, files, strict=True):
        Image.fromarray(picture(colour, 99)).save(file)
    with hosted(site) as address:
        page.goto(address)
        assert [each["label"] for each in page.evaluate(PREDICT, len(files))] == list(FIRST + SECOND)


@needs_npm
def test_the_page_classifies_a_photo_and_the_camera_and_a_later_export_keeps_edits_to_it(tiny, page, tmp_path):
    site = tmp_path / "site"
    model = tiny("default").learn(pictures(FIRST, 12))
    model.export(site, web=True)
    index = site / "index.html"
    index.write_text(index.read_text("utf-8").replace("What is this?", "Mine"), "utf-8")
    model.rename("red", "<b>rose</b>").export(site, web=True)
    Image.fromarray(picture("red")).save(tmp_path / "red.png")
    with hosted(site) as address:
        page.goto(address)
        expect(page.get_by_role("status")).to_have_text("Ready.", timeout=60_000)
        page.set_input_files("#file", tmp_path / "red.png")
        expect(page.get_by_role("status")).to_contain_text("<b>rose</b>")
        page.get_by_role("button", name="Use the camera").click()
        expect(page.get_by_role("status")).to_have_text("Unknown")
        page.get_by_role("button", name="Stop the camera").click()
        expect(page.get_by_role("button", name="Use the camera")).to_be_enabled()
        assert page.title() == "Mine"


def test_a_folder_with_other_files_is_refused(tiny, tmp_path):
    model = tiny("default").learn(pictures(FIRST))
    (tmp_path / "notes.txt").touch()
    with pytest.raises(SettingsError, match=r"notes\.txt, and is not an earlier export"):
        model.export(tmp_path, web=True)


def test_nothing_is_written_without_the_published_runtime(tiny, tmp_path, monkeypatch):
    model = tiny("default").learn(pictures(FIRST))
    monkeypatch.setenv("EVERGROW_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "which", lambda _: None)
    with pytest.raises(SettingsError, match="needs npm"):
        model.export(tmp_path / "site", web=True)
    monkeypatch.setattr(website, "_download_runtime", lambda _: b"something else")
    with pytest.raises(ModelError, match="is not the published"):
        model.export(tmp_path / "site", web=True)
    assert not (tmp_path / "site").exists()
