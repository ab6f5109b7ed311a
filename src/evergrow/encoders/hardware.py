"""Choosing the device and the precision. PyTorch is slow to import, so it is consulted only if it could be faster."""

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
PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")
PRECISION_ALIASES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
GPU_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
"""These exist with a driver for NVIDIA, for AMD, and in the Windows Subsystem for Linux."""


def choose_hardware(device: object = "auto", precision: object = "auto") -> Hardware:
    """Resolve a user's choice, which may be strings or PyTorch's own objects. Raises SettingsError."""
    device = _device_name(device)
    precision = _precision_name(precision)
    may_be_cpu = device in ("auto", "cpu")
    if precision == "int8":
        if not may_be_cpu:
            raise SettingsError(
                f"int8 runs only on a CPU, and the device is {device}. Use {as_option('device', 'cpu')}."
            )
        return Hardware("cpu", precision, current_ranks())

    if not may_be_cpu:
        require_extra("train", f"The device {device}")
    elif precision not in ("auto", "float32"):
        require_extra("train", f"The precision {precision}")
    elif not _is_worth_consulting_pytorch(device, precision):
        return Hardware(ranks=current_ranks())
    return load_service("pytorch hardware")(device, precision)


def cpu_name() -> str:
    match = re.search(r"model name\s*: (.*)", _cpu_info())
    return match[1] if match else platform.processor()


def _device_name(device: object) -> str:
    name = str(device).lower()
    if not re.fullmatch(DEVICES, name):
        raise SettingsError(f"The device {name} is unknown. Use auto, cpu, cuda, cuda:N or mps.")
    return name


def _precision_name(precision: object) -> str:
    name = str(precision).lower().removeprefix("torch.")
    name = PRECISION_ALIASES.get(name, name)
    if name not in PRECISIONS:
        raise SettingsError(f"The precision {name} is unknown. Use auto, float32, bfloat16, float16 or int8.")
    return name


def _is_worth_consulting_pytorch(device: str, precision: str) -> bool:
    """Return whether PyTorch is imported already, or could use a GPU or a CPU with native bfloat16."""
    if not has_extra("train"):
        return False
    if "torch" in sys.modules:
        return True
    if device == "auto" and _may_have_gpu():
        return True
    return precision == "auto" and "avx512_bf16" in _cpu_info()


def _may_have_gpu() -> bool:
    has_driver = any(Path(file).exists() for file in GPU_DRIVER_FILES) or shutil.which("nvidia-smi") is not None
    is_apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
    return has_driver or is_apple_silicon


def _cpu_info() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""
