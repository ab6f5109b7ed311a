"""Choosing the device and the precision, with PyTorch's answers about the hardware replaced."""

import platform

import pytest
import torch

from evergrow import SettingsError
from evergrow.encoders.hardware import choose_hardware, settle_precision


def precision_of(*choice, is_frozen_transformer=False):
    return settle_precision(choose_hardware(*choice), is_frozen_transformer).precision


@pytest.mark.parametrize(("native", "expected"), [(True, "bfloat16"), (False, "float32")])
def test_bfloat16_is_chosen_only_where_it_is_native(monkeypatch, caplog, native, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True, raising=False)
    assert precision_of("cpu") == expected
    assert precision_of("cpu", "bfloat16") == "bfloat16"
    assert ("No native bfloat16" in caplog.text) != native


def test_float32_is_chosen_if_pytorch_cannot_tell_whether_bfloat16_is_native(monkeypatch, caplog):
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    assert precision_of("cpu") == "float32"
    assert "does not say" in caplog.text


@pytest.mark.parametrize(
    ("machine", "expected"), [("x86_64", "int8"), ("AMD64", "int8"), ("arm64", "float32"), ("aarch64", "float32")]
)
def test_a_frozen_model_runs_in_int8_only_on_x86(monkeypatch, machine, expected):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert precision_of("cpu", is_frozen_transformer=True) == expected
    assert precision_of("cpu", "float32", is_frozen_transformer=True) == "float32"


def test_a_frozen_model_on_a_cpu_warns_that_it_cannot_use_bfloat16(caplog):
    assert precision_of("cpu", "bfloat16", is_frozen_transformer=True) == "float32"
    assert "cannot use bfloat16, so it runs in float32" in caplog.text


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Return a function that fakes one GPU, and a PyTorch that was built for the given architectures."""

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
def test_a_gpu_is_preferred_with_its_best_native_precision(pretend_gpu, capability, builds, expected):
    pretend_gpu(capability, builds)
    assert choose_hardware().device == "cuda"
    assert precision_of() == expected
    assert precision_of(is_frozen_transformer=True) == expected


@pytest.mark.parametrize("capability", [(6, 1), (7, 0), (10, 0)])
def test_a_gpu_that_torch_has_no_kernels_for_is_skipped_or_refused(pretend_gpu, caplog, capability):
    pretend_gpu(capability, "sm_75 sm_80 sm_90 sm_120 compute_120")
    assert choose_hardware().device == "cpu"
    assert "no kernels for this GPU" in caplog.text
    with pytest.raises(SettingsError, match=r"no kernels for this GPU.*device='cpu'"):
        choose_hardware("cuda")


@pytest.mark.parametrize(
    ("device", "precision", "message"),
    [("cuda:99", "auto", "no device cuda:99"), ("tpu", "auto", "tpu is unknown"), ("cpu", "int4", "int4 is unknown")],
)
def test_a_missing_device_or_unknown_precision_is_refused(device, precision, message):
    with pytest.raises(SettingsError, match=message):
        choose_hardware(device, precision)
