"""The code paths that a GPU takes, run on the CPU. The tests that need a real GPU are in tests/device/test_cuda.py."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from evergrow import Classifier, SettingsError
from evergrow.recipes.components import METHODS
from evergrow.recipes.settings import TrainingSettings
from evergrow.research.backbones.vit import ViT
from evergrow.research.training import batches, micro_batches
from evergrow.research.training.learner import Learner
from evergrow.research.training.loop import Objective, Trainer
from support import FIRST, SECOND, TRAINED, assert_alike, noise, pictures, with_head

MPS_OUT_OF_MEMORY = RuntimeError("MPS backend out of memory (MPS allocated: 9.02 GiB, max allowed: 9.07 GiB).")


@pytest.fixture
def learn_two_tasks(tiny):
    """Return a function that trains a tiny model with the given settings, by default with the linear head."""

    def learn(head="linear", **settings):
        return tiny(head=head, **settings).learn(pictures(FIRST)).learn(pictures(SECOND))

    return learn


def use_stock_kernels(monkeypatch):
    """Use PyTorch's own operators, as a GPU does, instead of our kernels for x86."""
    monkeypatch.setenv("EVERGROW_KERNELS", "stock")


@pytest.mark.parametrize("method", METHODS)
def test_stock_kernels_and_micro_batches_give_the_same_model(learn_two_tasks, monkeypatch, bert, method):
    settings = with_head(method)
    if METHODS[method].trains:
        settings |= {"guidance": "lgcl", "text_encoder": bert}
    expected = learn_two_tasks(**settings)

    use_stock_kernels(monkeypatch)
    bytes_per_image = 17 * 32 * 4  # 17 tokens of 32 float32 values
    monkeypatch.setattr(micro_batches, "MAX_CPU_BYTES", 2 * bytes_per_image)
    assert_alike(learn_two_tasks(**settings), expected)


def test_images_kept_on_the_device_give_the_same_model(learn_two_tasks, monkeypatch):
    expected = learn_two_tasks()
    monkeypatch.setitem(batches.MAX_DEVICE_BYTES, "cpu", 10**6)
    monkeypatch.setattr(batches, "cropped", None)  # so that any use of Pillow's crops fails
    assert_alike(learn_two_tasks(), expected, within=0.01)


# Running out of memory


def fail_above(monkeypatch, max_images, error=torch.OutOfMemoryError):
    """Make the backbone raise `error` for any batch with more than `max_images` images."""
    forward = ViT.__call__

    def limited_forward(vit, *args, **kwargs):
        outputs = forward(vit, *args, **kwargs)
        if len(outputs) > max_images:
            raise error
        return outputs

    monkeypatch.setattr(ViT, "__call__", limited_forward)


def raise_out_of_memory(*args):
    raise MPS_OUT_OF_MEMORY


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), MPS_OUT_OF_MEMORY, RuntimeError("Invalid buffer size: 9.75 GB")]
)
def test_a_batch_too_large_for_memory_is_split_with_the_same_result(learn_two_tasks, monkeypatch, error):
    expected = learn_two_tasks()
    fail_above(monkeypatch, 2, error)
    assert_alike(learn_two_tasks(), expected)


def test_another_error_is_not_mistaken_for_a_lack_of_memory(learn_two_tasks, monkeypatch):
    fail_above(monkeypatch, 2, RuntimeError("another fault"))
    with pytest.raises(RuntimeError, match="another fault"):
        learn_two_tasks()


def test_too_little_memory_for_one_image_is_an_error(learn_two_tasks, monkeypatch):
    fail_above(monkeypatch, 0)
    with pytest.raises(SettingsError, match="too little free memory for 1 image"):
        learn_two_tasks()


def test_images_that_do_not_fit_on_the_device_are_read_in_each_epoch(learn_two_tasks, monkeypatch):
    expected = learn_two_tasks()
    monkeypatch.setitem(batches.MAX_DEVICE_BYTES, "cpu", 10**6)
    monkeypatch.setattr(batches.DeviceImages, "upload", raise_out_of_memory)
    assert_alike(learn_two_tasks(), expected)


@pytest.mark.parametrize(("owner", "function", "what"), [(ViT, "__init__", "backbone"), (Learner, "to", "model")])
def test_too_little_memory_to_load_a_model_is_not_reported_as_damage(
    learn_two_tasks, monkeypatch, tmp_path, owner, function, what
):
    learn_two_tasks().save(tmp_path)
    monkeypatch.setattr(owner, function, raise_out_of_memory)
    with pytest.raises(SettingsError, match=f"too little free memory for the {what}"):
        Classifier.load(tmp_path)


# float16


@pytest.mark.parametrize(
    ("device_type", "dtype", "is_fused"),
    [("mps", torch.float16, False), ("mps", torch.float32, True), ("cuda", torch.float16, True)],
)
def test_adam_is_fused_except_in_float16_on_mps(monkeypatch, device_type, dtype, is_fused):
    # The device does not exist here, so nothing may be allocated on it.
    monkeypatch.setattr(torch.amp, "GradScaler", lambda *args, **kwargs: None)
    monkeypatch.setattr(torch, "zeros", lambda size, device: torch.empty(size))
    device = torch.device(device_type)
    extractor = SimpleNamespace(ranks=None, device=device, backbone=SimpleNamespace(device=device, dtype=dtype))
    objective = Objective([([torch.nn.Parameter(noise(2))], 1)], loss=None)
    assert Trainer(extractor, objective, TrainingSettings()).optimiser.defaults["fused"] == is_fused


def test_float16_with_loss_scaling_is_close_to_float32(learn_two_tasks):
    assert_alike(learn_two_tasks(precision="float16"), learn_two_tasks(), within=0.02)


# Waiting for the device


class SynchronisingOperators(TorchDispatchMode):
    """Collects the operators that make the CPU wait for a GPU: they read a value, or their shape depends on one."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.overloadpacket is torch.ops.aten.index:  # its shape is dynamic only with a boolean mask
            has_dynamic_shape = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            has_dynamic_shape = torch.Tag.dynamic_output_shape in operator.tags
        if has_dynamic_shape or torch.Tag.data_dependent_output in operator.tags:
            self.found.append(operator)
        return operator(*args, **(kwargs or {}))


def test_reading_a_value_is_detected():
    with SynchronisingOperators() as operators:
        noise(1).item()
    assert operators.found


@pytest.mark.parametrize("method", TRAINED)
def test_a_step_never_reads_a_value(learn_two_tasks, monkeypatch, bert, method):
    operators = SynchronisingOperators()
    step = Trainer.step

    def watched_step(*args):
        with operators:
            step(*args)

    use_stock_kernels(monkeypatch)
    monkeypatch.setattr(Trainer, "step", watched_step)
    learn_two_tasks(**with_head(method), guidance="lgcl", text_encoder=bert, epochs=1)
    assert operators.found == []
