"""Which device and precision to run on."""

import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch

from evergrow.backbones.int8 import require_kernels
from evergrow.errors import SettingsError, is_out_of_memory
from evergrow.training.ranks import Ranks, current_ranks
from evergrow.utils.notices import warn

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
BY_PREFERENCE = (torch.bfloat16, torch.float16, torch.float32)
SHORT_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """The backbone's matrix products run in this type. What is learned is always kept in float32."""
    ranks: Ranks = Ranks()  # noqa: RUF009 - it is frozen
    portable: bool = False
    """The backbone keeps to stock PyTorch's operators."""
    int8: bool = False
    """Its matrix products run on integers instead, and `dtype` is float32."""

    @property
    def precision(self) -> str:
        return "int8" if self.int8 else str(self.dtype).removeprefix("torch.")


def choose_hardware(device: str | torch.device = "auto", precision: str = "auto") -> Hardware:
    ranks = current_ranks()
    device, precision = str(device).lower(), str(precision).lower().removeprefix("torch.")
    chosen = _device(device, ranks)
    if precision == "int8":
        if chosen.type != "cpu":
            raise SettingsError(f"int8 runs only on a CPU, and the device is {chosen}. Add --device cpu.")
        require_kernels()
        return Hardware(chosen, torch.float32, ranks, int8=True)
    if precision == "auto":
        return Hardware(chosen, next(dtype for dtype in BY_PREFERENCE if is_native(dtype, chosen)), ranks)
    if not (dtype := PRECISIONS.get(name := SHORT_NAMES.get(precision, precision))):
        raise SettingsError(f"The precision {precision} is unknown. Use auto, float32, bfloat16, float16 or int8.")
    if not is_native(dtype, chosen):
        warn("No native %s was found on this %s device. float32 is likely to be faster.", name, chosen.type)
    return Hardware(chosen, dtype, ranks)


def no_memory(what: str) -> SettingsError:
    return SettingsError(
        f"The device has too little free memory for {what}. Free some, or use a smaller backbone or --image-size, "
        "or another --device."
    )


@contextmanager
def needing_memory(what: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise no_memory(what) from error
        raise


def cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    return named[1] if named else platform.processor()


def is_native(dtype: torch.dtype, device: torch.device) -> bool:
    """An emulated precision is several times slower than float32."""
    if dtype == torch.float32:
        return True
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= (8 if dtype == torch.bfloat16 else 7)
    return (device.type, dtype) == ("cpu", torch.bfloat16) and _cpu_has_bfloat16()


def _cpu_has_bfloat16() -> bool:
    """oneDNN alone also says yes where it emulates, and the CPU alone where this build cannot use it."""
    try:
        has_onednn = torch.backends.mkldnn.is_available()
        return has_onednn and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    except (AttributeError, TypeError, RuntimeError):  # both calls are private
        warn(
            "torch %s does not say whether this CPU has bfloat16, so it counts as having none. "
            "--precision bfloat16 takes it all the same.",
            torch.__version__,
        )
        return False


def _lacks_kernels(device: torch.device) -> str | None:
    """Say why the installed PyTorch cannot run on a CUDA device, if it cannot."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch says the same, at length
        major, minor = torch.cuda.get_device_capability(device)
        builds = [match for arch in torch.cuda.get_arch_list() if (match := re.match(r"(sm|compute)_(\d+)(\d)", arch))]
    for kind, *version in (build.groups() for build in builds):
        built = tuple(map(int, version))
        # Machine code runs on later GPUs of its own generation, and PTX is compiled for any later one.
        if built <= (major, minor) and (kind == "compute" or built[0] == major):
            return None
    if not builds:  # ROCm names its own
        return None
    return (
        f"torch {torch.__version__} has no kernels for this GPU, whose compute capability is {major}.{minor}. "
        "To use it, install a build of torch that has"
    )


def _device(name: str, ranks: Ranks) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        if name == "cuda" and ranks.size == 1 and (cause := _lacks_kernels(torch.device(name))):
            warn("%s. Running on the CPU.", cause)
            name = "cpu"
    if ranks.size > 1 and name != "cpu":
        if name != "cuda":
            raise SettingsError(f"Several processes cannot share the device {name}. Use --device cuda or cpu.")
        if ranks.local >= torch.cuda.device_count():
            raise SettingsError("There are more processes than GPUs. Lower --nproc-per-node, or use --device cpu.")
        name = f"cuda:{ranks.local}"
    if not (match := re.fullmatch(r"(cpu|cuda|mps)(?::(\d+))?", name)):
        raise SettingsError(f"The device {name} is unknown. Use auto, cpu, cuda, cuda:N or mps.")
    kind, index = match[1], int(match[2] or 0)
    if index >= getattr(torch, kind).device_count():
        raise SettingsError(f"PyTorch finds no device {name} on this machine. Use --device auto or cpu.")
    device = torch.device(kind, index) if match[2] else torch.device(kind)
    if kind == "cuda" and (cause := _lacks_kernels(device)):
        raise SettingsError(f"{cause}, or else use --device cpu.")
    return device
