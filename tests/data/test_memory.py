"""Decoding takes little more memory than the pixels themselves, for all threads together."""

import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from evergrow.data.images import decoding
from evergrow.data.images.decoding import decode
from evergrow.data.images.memory import MemoryBudget

LIMIT_MEMORY = """
import resource, sys
import evergrow.classifier
from evergrow.cli import main
from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.images.decoding import decode
from evergrow.data.sources.opening import open_labelled
from evergrow.errors import ImageError

with open("/proc/self/statm") as sizes:
    bytes_in_use = int(sizes.read().split()[0]) * resource.getpagesize()
limit = bytes_in_use + int(sys.argv.pop(1)) * 10**6
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
"""
PRINT_DECODED_SIZE = """
try:
    print(decode(sys.argv[1], 0, 100).size)
except ImageError as error:
    refuse_unreadable([error])
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the memory limit only works on Linux")


def run_with_memory_limit(megabytes, code, *arguments):
    """Run code in a process that may allocate only this much more memory after its imports."""
    command = [sys.executable, "-c", LIMIT_MEMORY + code, str(megabytes), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def write_large_coco_file(folder):
    """Write a COCO file of 20 MB, nearly all of which is outlines."""
    Image.new("RGB", (500, 500)).save(folder / "a.png")
    outline = [list(range(300, 500)) * 5]
    data = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [number / 20, 5, 99, 99], "segmentation": outline}
            for number in range(5000)
        ],
    }
    file = folder / "coco.json"
    file.write_text(json.dumps(data, separators=(",", ":")))
    return file


@linux_only
@pytest.mark.parametrize(("mode", "megabytes"), [("LA", 190), ("I;16", 120)])
def test_a_large_picture_is_never_copied_whole(tmp_path, mode, megabytes):
    file = tmp_path / "a.png"
    Image.new(mode, (5120, 5120)).save(file, compress_level=1)
    result = run_with_memory_limit(megabytes, PRINT_DECODED_SIZE, file)
    assert result.stdout == "(512, 512)\n", result.stderr


@linux_only
@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_running_out_of_memory_is_not_reported_as_damage(tmp_path, suffix):
    file = tmp_path / f"a.{suffix}"
    Image.new("RGB", (3000, 3000)).save(file, progressive=True, method=0, compress_level=1)
    result = run_with_memory_limit(15, PRINT_DECODED_SIZE, file)
    message = result.stderr.rpartition("DataError: ")[2]
    assert "not enough memory" in message
    assert "Repair" not in message


@linux_only
def test_a_coco_file_is_read_in_a_few_times_its_size(tmp_path):
    result = run_with_memory_limit(120, "print(len(open_labelled(sys.argv[1])))", write_large_coco_file(tmp_path))
    assert result.stdout == "5000\n", result.stderr


@linux_only
def test_a_command_that_runs_out_of_memory_names_the_file(tmp_path):
    code = "main(['learn', sys.argv[2], sys.argv[1], '--device', 'cpu', '--precision', 'float32'])"
    model = tmp_path.with_name(f"{tmp_path.name}-model")
    result = run_with_memory_limit(35, code, write_large_coco_file(tmp_path), model)
    assert result.returncode == 2
    assert "not enough memory" in result.stderr
    assert "coco.json" in result.stderr


@pytest.mark.parametrize("orientation", range(1, 9))
def test_converting_in_bands_gives_the_same_pixels_as_converting_at_once(monkeypatch, orientation):
    monkeypatch.setattr(decoding, "BAND_PIXELS", 10**5)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(1031, 1101, 3), dtype=np.uint8))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    assert np.array_equal(decode(image, 0, 100), ImageOps.exif_transpose(image).reduce(2))


def test_a_huge_strip_is_reduced_too():
    assert decode(Image.new("L", (40_000, 500)), 0, 100).size == (20_000, 250)


@pytest.mark.parametrize(("budget", "max_at_once"), [(10**3, 1), (10**6, 2)])
def test_threads_decode_only_as_many_images_as_fit_the_budget(tmp_path, monkeypatch, budget, max_at_once):
    file = tmp_path / "a.png"
    Image.new("RGB", (100, 100)).save(file)
    in_progress = []
    counts = []
    limit_exceeded = threading.Event()

    def slow_conversion(image, *_):
        """Hold the reservation for a moment, so that other threads start too if the budget lets them."""
        in_progress.append(image)
        counts.append(len(in_progress))
        if len(in_progress) > max_at_once:
            limit_exceeded.set()
        limit_exceeded.wait(0.2)
        return in_progress.pop()

    monkeypatch.setattr(decoding, "DECODING_BUDGET", MemoryBudget(budget))
    monkeypatch.setattr(decoding, "_upright_rgb", slow_conversion)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decode, [file] * 4, range(4)))
    assert max(counts) == max_at_once
