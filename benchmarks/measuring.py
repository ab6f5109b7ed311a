"""Helpers that the timing scripts share: random photos, the time and memory of a process, and formatting."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from evergrow.encoders.hardware import choose_hardware, cpu_name, settle_precision
from evergrow.utils.hardware import Hardware
from workers import MAXRSS_BYTES

MEASURE_CHILD = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""A process inherits its parent's peak memory. This small program therefore starts the one that is measured."""


class Usage(NamedTuple):
    seconds: float
    peak_gigabytes: float


def run_python(*arguments: object) -> Usage:
    """Run Python with these arguments in a new process, and return its time and peak memory."""
    output = subprocess.check_output([sys.executable, "-c", MEASURE_CHILD, *map(str, arguments)])
    seconds, maxrss = output.split()
    return Usage(float(seconds), int(maxrss) * MAXRSS_BYTES / 1e9)


def run_evergrow(*arguments: object) -> Usage:
    return run_python("-m", "evergrow", *arguments)


def write_photos(folder: Path, count: int, size: tuple[int, int] = (500, 375), classes: int = 2) -> Path:
    """Write JPEG files of smooth noise as FOLDER/CLASS/NUMBER.jpg. The default size is typical of ImageNet."""
    rng = np.random.default_rng(0)
    width, height = size
    for number in range(count):
        class_folder = folder / str(number % classes)
        class_folder.mkdir(parents=True, exist_ok=True)
        coarse = Image.fromarray(rng.integers(256, size=(height // 8, width // 8, 3), dtype=np.uint8))
        coarse.resize(size, Image.Resampling.BICUBIC).save(class_folder / f"{number}.jpg", quality=90)
    return folder


def files_by_class(folder: Path) -> list[list[Path]]:
    """Return the sorted files of each class folder."""
    return [sorted(class_folder.iterdir()) for class_folder in sorted(folder.glob("*"))]


def folder_labels(files: Sequence[Path]) -> list[str]:
    return [file.parent.name for file in files]


def percent_equal(first: Sequence[object], second: Sequence[object]) -> float:
    """Return the percentage of positions at which two lists agree."""
    return 100 * sum(left == right for left, right in zip(first, second, strict=True)) / len(first)


def median_and_range(values: Sequence[float], digits: int = 2) -> str:
    """Return text such as "1.20 (1.10 to 1.45)", or an empty string if there are no values."""
    if not values:
        return ""
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def describe_machine(hardware: Hardware | None = None) -> str:
    """Describe the machine with this hardware, or else with what the recipe `default` gets."""
    hardware = hardware or settle_precision(choose_hardware(), is_frozen_transformer=True)
    cpu = f"{cpu_name()}, {torch.backends.cpu.get_cpu_capability()}"
    description = f"{cpu}, {torch.get_num_threads()} threads, {hardware.precision}, torch {torch.__version__}."
    if hardware.device.startswith("cuda"):
        return f"{torch.cuda.get_device_name(hardware.device)}; {description}"
    return description
