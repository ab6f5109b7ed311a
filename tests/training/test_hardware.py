import pytest
import torch

from evergrow import SettingsError
from evergrow.training.hardware import choose_hardware


@pytest.mark.parametrize(("native", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_bfloat16_is_chosen_only_where_it_is_native(monkeypatch, caplog, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True, raising=False)
    assert choose_hardware("cpu").precision == expected
    assert choose_hardware("cpu", "bfloat16").precision == "bfloat16"
    assert ("No native bfloat16" in caplog.text) != native


@pytest.mark.parametrize(("capability", "expected"), [((6, 1), "float32"), ((7, 5), "float16"), ((9, 0), "bfloat16")])
def test_a_gpu_is_preferred_with_the_precision_that_it_has(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    hardware = choose_hardware()
    assert (hardware.device.type, hardware.precision) == ("cuda", expected)


@pytest.mark.parametrize(
    ("device", "precision", "message"),
    [("cuda:99", "auto", "no device cuda:99"), ("tpu", "auto", "tpu is unknown"), ("cpu", "int4", "int4 is unknown")],
)
def test_what_is_not_there_is_refused_and_never_replaced(device, precision, message):
    with pytest.raises(SettingsError, match=message):
        choose_hardware(device, precision)
