"""Choosing the device and the precision. PyTorch is slow to import, so it is consulted only if it could be faster."""

import platform
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from evergrow.errors import SettingsError, as_option
from evergrow.registry import load_service
from evergrow.utils.extras import has_extra, require_extra
from evergrow.utils.hardware import Hardware, current_ranks
from evergrow.utils.reporting import warn

DEVICES = r"auto|(cpu|cuda|mps)(:\d+)?"
PRECISIONS = ("auto", "float32", "bfloat16", "float16", "int8")
PRECISION_ALIASES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
GPU_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
"""These exist with a driver for NVIDIA, for AMD, and in the Windows Subsystem for Linux."""


def choose_hardware(device: object = "auto", precision: object = "auto") -> Hardware:
    """Check a user's choice, which may be strings or PyTorch's own objects, and choose the device.

    The precision may still be `auto`, because it depends on the model. `settle_precision` then chooses it.

    Raises:
        SettingsError: The device or the precision is unknown or cannot be used here.
    """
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
    if device == "cpu" or (device == "auto" and not _may_use_gpu()):
        return Hardware("cpu", precision, current_ranks())
    return Hardware(load_service("pytorch device")(device, current_ranks()), precision, current_ranks())


def settle_precision(hardware: Hardware, is_frozen_transformer: bool = False) -> Hardware:
    """Return the hardware with the precision that a model really runs in.

    Args:
        is_frozen_transformer: Whether the model is a ViT, DINOv2 or SigLIP of which nothing is ever trained. On a CPU,
            ONNX Runtime runs such a model, and PyTorch is not imported.
    """
    if is_frozen_transformer and hardware.device == "cpu":
        return replace(hardware, precision=_precision_in_onnx_runtime(hardware.precision))
    if hardware.precision in ("float32", "int8"):
        return hardware
    if hardware.precision == "auto" and hardware.device == "cpu" and not _may_use_bfloat16():
        return replace(hardware, precision="float32")
    require_extra("train", f"The precision {hardware.precision}")
    return replace(hardware, precision=load_service("pytorch precision")(hardware.device, hardware.precision))


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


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


def _precision_in_onnx_runtime(precision: str) -> str:
    if precision == "auto":
        return "int8" if is_x86() else "float32"  # int8 has not been tested on other CPUs
    if precision in ("float32", "int8"):
        return precision
    warn(
        "On a CPU, a frozen recipe cannot use %s, so it runs in float32. Leave %s out to get the fastest precision.",
        precision,
        as_option("precision"),
    )
    return "float32"


def _may_use_gpu() -> bool:
    """Return whether PyTorch is worth asking for a GPU, because it is imported already or could find one."""
    return has_extra("train") and ("torch" in sys.modules or _may_have_gpu())


def _may_use_bfloat16() -> bool:
    """Return whether PyTorch is worth asking about the CPU, because it is imported already or could use bfloat16."""
    return has_extra("train") and ("torch" in sys.modules or "avx512_bf16" in _cpu_info())


def _may_have_gpu() -> bool:
    has_driver = any(Path(file).exists() for file in GPU_DRIVER_FILES) or shutil.which("nvidia-smi") is not None
    is_apple_silicon = sys.platform == "darwin" and platform.machine() == "arm64"
    return has_driver or is_apple_silicon


def _cpu_info() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""
