"""What PyTorch can do on this machine."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from evergrow.errors import SettingsError, as_option, is_out_of_memory
from evergrow.utils.hardware import Hardware, Ranks, current_ranks
from evergrow.utils.reporting import warn

BY_PREFERENCE = "bfloat16", "float16", "float32"
ONE_THREAD_AT_A_TIME = {"mps"}
"""PyTorch crashes when two threads use such a device at once."""

_turn = threading.Condition()


def pytorch_hardware(device: str, precision: str) -> Hardware:
    chosen = _device(device, ranks := current_ranks())
    if precision == "auto":
        precision = next(each for each in BY_PREFERENCE if is_native(getattr(torch, each), chosen))
    elif not is_native(getattr(torch, precision), chosen):
        warn("No native %s was found on this %s device. float32 is likely to be faster.", precision, chosen.type)
    return Hardware("cpu" if chosen.type == "cpu" else str(chosen), precision, ranks)


def dtype_of(hardware: Hardware) -> torch.dtype:
    """int8 runs in ONNX Runtime, from a graph in float32."""
    return torch.float32 if hardware.precision == "int8" else getattr(torch, hardware.precision)


def turn_on(device: torch.device) -> AbstractContextManager[object]:
    """Wait until no other thread is using the device, if it needs that. A thread may take its turn again within it."""
    return _turn if device.type in ONE_THREAD_AT_A_TIME else nullcontext()


def let_others_use(device: torch.device) -> None:
    """Long work calls this between its steps, so that predictions go on."""
    if device.type in ONE_THREAD_AT_A_TIME:
        with _turn:
            _turn.wait(0.001)  # waiting gives up the turn, however often this thread has taken it


def no_memory(what: str) -> SettingsError:
    return SettingsError(
        f"The device has too little free memory for {what}. Free some, or use a smaller backbone or "
        f"{as_option('image_size')}, or another {as_option('device')}."
    )


@contextmanager
def needing_memory(what: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise no_memory(what) from error
        raise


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
            "%s takes it all the same.",
            *(torch.__version__, as_option("precision", "bfloat16")),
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
    kind, _, index = name.partition(":")
    if int(index or 0) >= getattr(torch, kind).device_count():
        raise SettingsError(f"PyTorch finds no device {name} on this machine. Use the device auto or cpu.")
    device = torch.device(kind, int(index)) if index else torch.device(kind)
    if kind == "cuda" and (cause := _lacks_kernels(device)):
        raise SettingsError(f"{cause}, or else use {as_option('device', 'cpu')}.")
    return device
