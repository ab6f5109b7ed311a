import pytest
import torch

from evergrow import SettingsError
from evergrow.encoders.hardware import choose_hardware


@pytest.mark.parametrize(("native", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_bfloat16_is_chosen_only_where_it_is_native(monkeypatch, caplog, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True, raising=False)
    assert choose_hardware("cpu").precision == expected
    assert choose_hardware("cpu", "bfloat16").precision == "bfloat16"
    assert ("No native bfloat16" in caplog.text) != native


def test_a_private_call_that_has_gone_means_float32(monkeypatch, caplog):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert (choose_hardware("cpu").precision, "does not say" in caplog.text) == ("float32", True)


@pytest.fixture
def gpu(monkeypatch):
    def install(capability, builds):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", builds.split)

    return install


@pytest.mark.parametrize(
    ("capability", "builds", "expected"),
    [
        ((6, 1), "sm_50 sm_60", "float32"),
        ((7, 5), "sm_75", "float16"),
        ((9, 0), "sm_90a", "bfloat16"),
        ((13, 0), "sm_120 compute_120", "bfloat16"),
        ((9, 4), "gfx942", "bfloat16"),
    ],
)
def test_a_gpu_is_preferred_with_the_precision_that_it_has(gpu, capability, builds, expected):
    gpu(capability, builds)
    hardware = choose_hardware()
    assert (hardware.device, hardware.precision) == ("cuda", expected)


@pytest.mark.parametrize("capability", [(6, 1), (7, 0), (10, 0)])
def test_a_gpu_that_torch_has_no_kernels_for_is_named(gpu, caplog, capability):
    gpu(capability, "sm_75 sm_80 sm_90 sm_120 compute_120")
    assert (choose_hardware().device, "no kernels for this GPU" in caplog.text) == ("cpu", True)
    with pytest.raises(SettingsError, match=r"no kernels for this GPU.*device='cpu'"):
        choose_hardware("cuda")


@pytest.mark.parametrize(
    ("device", "precision", "message"),
    [("cuda:99", "auto", "no device cuda:99"), ("tpu", "auto", "tpu is unknown"), ("cpu", "int4", "int4 is unknown")],
)
def test_what_is_not_there_is_refused_and_never_replaced(device, precision, message):
    with pytest.raises(SettingsError, match=message):
        choose_hardware(device, precision)
