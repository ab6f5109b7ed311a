"""PyTorch's devices: choosing one and its precision, sharing it between threads, and running out of its memory."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch

from evergrow.errors import SettingsError, as_option, is_out_of_memory
from evergrow.utils.hardware import Hardware, Ranks
from evergrow.utils.reporting import warn

BY_PREFERENCE = ("bfloat16", "float16", "float32")
"""The precision `auto` is the first of these that the device supports natively."""
SINGLE_THREADED_DEVICES = {"mps"}
"""The types of device on which PyTorch crashes if two threads use them at once."""

_device_lock = threading.Condition()


# Choosing the device and the precision


def pytorch_device(name: str, ranks: Ranks) -> str:
    """Resolve `auto`, and refuse a device that PyTorch cannot use."""
    device = _choose_device(name, ranks)
    return "cpu" if device.type == "cpu" else str(device)


def pytorch_precision(device_name: str, precision: str) -> str:
    """Resolve `auto`, and warn of a precision that the device has to emulate."""
    device = torch.device(device_name)
    if precision == "auto":
        return next(name for name in BY_PREFERENCE if is_native(getattr(torch, name), device))
    if not is_native(getattr(torch, precision), device):
        warn("No native %s was found on this %s device. float32 is likely to be faster.", precision, device.type)
    return precision


def dtype_of(hardware: Hardware) -> torch.dtype:
    """Return the backbone's dtype in PyTorch. For int8 it is float32, because ONNX Runtime quantises that graph."""
    return torch.float32 if hardware.precision == "int8" else getattr(torch, hardware.precision)


def is_native(dtype: torch.dtype, device: torch.device) -> bool:
    """Return whether the device has instructions for a dtype. An emulated one is several times slower than float32."""
    if dtype == torch.float32:
        return True
    if device.type == "cuda":
        major_capability, _ = torch.cuda.get_device_capability(device)
        return major_capability >= (8 if dtype == torch.bfloat16 else 7)
    return device.type == "cpu" and dtype == torch.bfloat16 and _cpu_has_bfloat16()


def _cpu_has_bfloat16() -> bool:
    """Ask both the CPU and oneDNN.

    oneDNN also reports support when it emulates bfloat16, and the CPU reports it even if this build cannot use it.
    """
    try:
        has_onednn = torch.backends.mkldnn.is_available()
        return has_onednn and torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    except (AttributeError, TypeError, RuntimeError):  # both functions are private, so a release may change them
        warn(
            "torch %s does not say whether this CPU supports bfloat16, so evergrow assumes that it does not. "
            "To use it anyway, set %s.",
            torch.__version__,
            as_option("precision", "bfloat16"),
        )
        return False


def _choose_device(name: str, ranks: Ranks) -> torch.device:
    if name == "auto":
        name = _best_device_name(ranks)
    if ranks.size > 1 and name != "cpu":
        name = _gpu_name_for_rank(name, ranks)
    device_type, _, index = name.partition(":")
    if int(index or 0) >= getattr(torch, device_type).device_count():
        raise SettingsError(f"PyTorch finds no device {name} on this machine. Use the device auto or cpu.")
    device = torch.device(device_type, int(index)) if index else torch.device(device_type)
    if device_type == "cuda" and not _has_kernels_for(device):
        raise SettingsError(f"{_no_kernels_message(device)}, or else use {as_option('device', 'cpu')}.")
    return device


def _best_device_name(ranks: Ranks) -> str:
    if not torch.cuda.is_available():
        return "mps" if torch.backends.mps.is_available() else "cpu"
    gpu = torch.device("cuda")
    if ranks.size == 1 and not _has_kernels_for(gpu):
        warn("%s. Running on the CPU.", _no_kernels_message(gpu))
        return "cpu"
    return "cuda"


def _gpu_name_for_rank(name: str, ranks: Ranks) -> str:
    """In a distributed job, each process on a machine gets its own GPU."""
    if name != "cuda":
        raise SettingsError(f"Several processes cannot share the device {name}. Use --device cuda or cpu.")
    if ranks.local >= torch.cuda.device_count():
        raise SettingsError("There are more processes than GPUs. Lower --nproc-per-node, or use --device cpu.")
    return f"cuda:{ranks.local}"


def _has_kernels_for(gpu: torch.device) -> bool:
    """Return whether the installed PyTorch was built for a GPU's compute capability."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch would print its own long warning about the same problem
        major, minor = torch.cuda.get_device_capability(gpu)
        architectures = torch.cuda.get_arch_list()
    matches = [re.match(r"(sm|compute)_(\d+)(\d)", architecture) for architecture in architectures]
    builds = [match.groups() for match in matches if match]
    if not builds:  # a build for ROCm has other names, which cannot be checked
        return True
    for kind, built_major, built_minor in builds:
        # Machine code (sm) runs on later GPUs of its own generation. PTX (compute) is compiled for any later GPU.
        is_old_enough = (int(built_major), int(built_minor)) <= (major, minor)
        if is_old_enough and (kind == "compute" or int(built_major) == major):
            return True
    return False


def _no_kernels_message(gpu: torch.device) -> str:
    major, minor = torch.cuda.get_device_capability(gpu)
    return (
        f"torch {torch.__version__} has no kernels for this GPU, whose compute capability is {major}.{minor}. "
        "To use the GPU, install a build of torch that supports it"
    )


# Sharing a device between threads


def lock_device(device: torch.device) -> AbstractContextManager[object]:
    """Return a re-entrant lock if only one thread at a time may use the device, and otherwise a context without one."""
    return _device_lock if device.type in SINGLE_THREADED_DEVICES else nullcontext()


def let_others_use(device: torch.device) -> None:
    """Briefly release the lock of `lock_device`. Training calls this between steps, so that predictions can run."""
    if device.type in SINGLE_THREADED_DEVICES:
        with _device_lock:
            _device_lock.wait(0.001)  # waiting releases the lock completely, however often this thread has acquired it


# Running out of memory


def out_of_memory_error(what: str) -> SettingsError:
    """Return the error for a lack of memory. `what` names what did not fit, such as "the backbone"."""
    return SettingsError(
        f"The device has too little free memory for {what}. Free some, or use a smaller backbone or "
        f"{as_option('image_size')}, or another {as_option('device')}."
    )


@contextmanager
def explain_out_of_memory(what: str) -> Iterator[None]:
    """Replace PyTorch's out-of-memory errors with `out_of_memory_error(what)`."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise out_of_memory_error(what) from error
        raise
