"""Decoding takes little more memory than the pixels do, for all threads together."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps

from evergrow.data.images import decode as decoding
from evergrow.data.images.decode import decode
from evergrow.data.images.memory import Budget

LIMITED = """
import resource, sys
import evergrow.classifier
from evergrow.cli import main
from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.decode import decode
from evergrow.data.sources.opening import open_labelled
from evergrow.errors import ImageError

with open("/proc/self/statm") as sizes:
    limit = int(sizes.read().split()[0]) * resource.getpagesize() + int(sys.argv.pop(1)) * 10**6
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
"""
DECODE = """
try:
    print(decode(sys.argv[1], 0, 100).size)
except ImageError as error:
    refuse_unreadable([error])
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the limit on memory is Linux's")


def run_within(megabytes, code, *arguments):
    """Runs code in a process that can take only that much more memory."""
    command = [sys.executable, "-c", LIMITED + code, str(megabytes), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def decoded_within(file, megabytes):
    """Give the size, or the message."""
    done = run_within(megabytes, DECODE, file)
    return done.stdout.strip() or done.stderr.rpartition("DataError: ")[2]


@on_linux
@pytest.mark.parametrize(("mode", "megabytes"), [("LA", 190), ("I;16", 120)])
def test_a_large_picture_is_never_copied_whole(tmp_path, mode, megabytes):
    Image.new(mode, (5120, 5120)).save(tmp_path / "a.png", compress_level=1)
    assert decoded_within(tmp_path / "a.png", megabytes) == "(512, 512)"


@on_linux
@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_running_out_of_memory_is_not_called_damage(tmp_path, suffix):
    Image.new("RGB", (3000, 3000)).save(file := tmp_path / f"a.{suffix}", progressive=True, method=0, compress_level=1)
    message = decoded_within(file, 15)
    assert ("not enough memory" in message, "Repair" in message) == (True, False)


def coco_file(folder):
    """Writes a COCO file of 20 MB, nearly all of which is outlines."""
    Image.new("RGB", (500, 500)).save(folder / "a.png")
    outline = [list(range(300, 500)) * 5]
    boxes = [
        {"image_id": 1, "category_id": 1, "bbox": [n / 20, 5, 99, 99], "segmentation": outline} for n in range(5000)
    ]
    sections = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "cat"}]}
    (file := folder / "coco.json").write_text(json.dumps(sections | {"annotations": boxes}, separators=(",", ":")))
    return file


@on_linux
def test_a_coco_file_is_read_in_a_few_times_its_size(tmp_path):
    assert run_within(120, "print(len(open_labelled(sys.argv[1])))", coco_file(tmp_path)).stdout == "5000\n"


@on_linux
def test_a_command_that_runs_out_of_memory_names_the_file(tmp_path):
    code = "main(['learn', sys.argv[2], sys.argv[1], '--device', 'cpu', '--precision', 'float32'])"
    done = run_within(35, code, coco_file(tmp_path), tmp_path.with_name(f"{tmp_path.name}-model"))
    assert done.returncode == 2
    assert "not enough memory" in done.stderr
    assert "coco.json" in done.stderr


@pytest.mark.parametrize("orientation", range(1, 9))
def test_bands_give_the_pixels_of_the_whole(monkeypatch, orientation):
    monkeypatch.setattr(decoding, "BAND_PIXELS", 10**5)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(1031, 1101, 3), dtype=np.uint8))
    image.getexif()[0x0112] = orientation
    assert np.array_equal(decode(image, 0, 100), ImageOps.exif_transpose(image).reduce(2))


def test_a_huge_strip_is_reduced_too():
    assert decode(Image.new("L", (40_000, 500)), 0, 100).size == (20_000, 250)


@pytest.mark.parametrize(("budget", "most"), [(10**3, 1), (10**6, 2)])
def test_threads_decode_only_what_fits_the_budget_together(tmp_path, monkeypatch, budget, most):
    Image.new("RGB", (100, 100)).save(tmp_path / "a.png")
    inside, counts, crowded = [], [], threading.Event()

    def lingering(image, *_):
        inside.append(image)
        counts.append(len(inside))
        crowded.set() if len(inside) > most else crowded.wait(0.2)
        return inside.pop()

    monkeypatch.setattr(decoding, "DECODING", Budget(budget))
    monkeypatch.setattr(decoding, "_upright_rgb", lingering)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decode, [tmp_path / "a.png"] * 4, range(4)))
    assert max(counts) == most
