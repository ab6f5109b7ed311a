"""Choosing the device and the precision. PyTorch is slow to import, so it is asked only where it could be faster."""

import platform
import re
import shutil
import sys
from pathlib import Path

from evergrow.errors import SettingsError, as_option
from evergrow.registry import load_service
from evergrow.utils.extras import has_extra, require_extra
from evergrow.utils.hardware import Hardware, current_ranks

DEVICES = r"auto|(cpu|cuda|mps)(:\d+)?"
PRECISIONS = "auto", "float32", "bfloat16", "float16", "int8"
SHORT_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def choose_hardware(device: object = "auto", precision: object = "auto") -> Hardware:
    device, precision = str(device).lower(), str(precision).lower().removeprefix("torch.")
    if not re.fullmatch(DEVICES, device):
        raise SettingsError(f"The device {device} is unknown. Use auto, cpu, cuda, cuda:N or mps.")
    if (precision := SHORT_NAMES.get(precision, precision)) not in PRECISIONS:
        raise SettingsError(f"The precision {precision} is unknown. Use auto, float32, bfloat16, float16 or int8.")
    may_be_cpu = device in ("auto", "cpu")
    if precision == "int8":
        if not may_be_cpu:
            raise SettingsError(
                f"int8 runs only on a CPU, and the device is {device}. Give {as_option('device', 'cpu')}."
            )
        return Hardware("cpu", precision, current_ranks())
    if not (may_be_cpu and precision in ("auto", "float32")):
        require_extra("train", f"The precision {precision}" if may_be_cpu else f"The device {device}")
    elif not (has_extra("train") and ("torch" in sys.modules or _may_be_faster(device, precision))):
        return Hardware(ranks=current_ranks())
    return load_service("pytorch hardware")(device, precision)


def cpu_name() -> str:
    named = re.search(r"model name\s*: (.*)", _cpu_facts())
    return named[1] if named else platform.processor()


def _may_be_faster(device: str, precision: str) -> bool:
    """Look for a GPU's driver, Apple's silicon, or a CPU with native bfloat16."""
    drivers = "/dev/nvidiactl", "/dev/kfd", "/dev/dxg"
    has_gpu = any(Path(driver).exists() for driver in drivers) or shutil.which("nvidia-smi") is not None
    if device == "auto" and (has_gpu or (sys.platform, platform.machine()) == ("darwin", "arm64")):
        return True
    return precision == "auto" and "avx512_bf16" in _cpu_facts()


def _cpu_facts() -> str:
    return listing.read_text() if (listing := Path("/proc/cpuinfo")).exists() else ""
