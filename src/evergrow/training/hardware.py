"""Which device and precision to run on."""

import logging
import re
from dataclasses import dataclass

import torch

from evergrow.errors import SettingsError

log = logging.getLogger(__name__)

PRECISIONS = {"float32": torch.float32, "fp32": torch.float32, "bfloat16": torch.bfloat16, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """Of the backbone's matrix products. What is learned is always kept in float32."""

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")


def choose_hardware(device: str | torch.device = "auto", precision: str = "auto") -> Hardware:
    chosen = _device(str(device).lower())
    precision = str(precision).lower().removeprefix("torch.")
    if precision == "auto":
        return Hardware(chosen, torch.bfloat16 if has_native_bfloat16(chosen) else torch.float32)
    if precision not in PRECISIONS:
        raise SettingsError(f"The precision {precision} is unknown. Use auto, float32 or bfloat16.")
    if PRECISIONS[precision] == torch.bfloat16 and not has_native_bfloat16(chosen):
        log.warning("No native bfloat16 was found on this %s device. float32 is likely to be faster.", chosen.type)
    return Hardware(chosen, PRECISIONS[precision])


def has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    # oneDNN alone also says yes where it emulates; the CPU alone, also where this build cannot use the instructions.
    return (
        device.type == "cpu"
        and torch.cpu._is_avx512_bf16_supported()
        and torch.backends.mkldnn.is_available()
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if not (match := re.fullmatch(r"(cpu|cuda|mps)(?::(\d+))?", name)):
        raise SettingsError(f"The device {name} is unknown. Use auto, cpu, cuda, cuda:N or mps.")
    kind, index = match[1], int(match[2] or 0)
    if index >= getattr(torch, kind).device_count():
        raise SettingsError(f"PyTorch finds no device {name} on this machine. Use --device auto or cpu.")
    return torch.device(kind, index) if match[2] else torch.device(kind)
