"""What a GPU does differently, run on the CPU. The last test needs a real one."""

from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from evergrow import SettingsError
from evergrow.backbone import x86_kernels
from evergrow.backbone.vit import ViT
from evergrow.methods import METHODS
from evergrow.training import feed, learner, portions
from evergrow.training.loop import Descent
from support import FIRST, SECOND, assert_alike, noise, open_vit, pictures


@pytest.fixture
def grown(tiny):
    return lambda **given: tiny(head="linear", **given).learn(pictures(FIRST)).learn(pictures(SECOND))


@pytest.fixture
def stock_kernels(monkeypatch):
    return lambda: monkeypatch.setattr(x86_kernels, "serve", lambda *_: False)


@pytest.mark.parametrize("method", METHODS)
def test_stock_kernels_and_portions_give_the_same_model(grown, stock_kernels, monkeypatch, bert, method):
    settings = {"method": method} | ({"guidance": "lgcl", "text_encoder": bert} if METHODS[method].keyed else {})
    expected = grown(**settings)
    stock_kernels()
    monkeypatch.setattr(portions, "CPU_BYTES", 2 * 17 * 32 * 4)  # two images
    assert_alike(grown(**settings), expected)


def test_held_images_give_the_same_model(grown, monkeypatch):
    expected = grown()
    monkeypatch.setitem(feed.HELD_BYTES, "cpu", 10**6)
    monkeypatch.setattr(feed, "batches", None)
    assert_alike(grown(), expected, within=0.01)


def run_out_of_memory(monkeypatch, above):
    call = ViT.__call__

    def limited(vit, *given, **named):
        if len(outputs := call(vit, *given, **named)) > above:
            raise torch.OutOfMemoryError
        return outputs

    monkeypatch.setattr(ViT, "__call__", limited)


def test_a_batch_too_large_for_memory_is_split_with_the_same_result(grown, monkeypatch):
    expected = grown()
    run_out_of_memory(monkeypatch, above=2)
    assert_alike(grown(), expected)


def test_no_memory_for_one_image_is_an_error(grown, monkeypatch):
    run_out_of_memory(monkeypatch, above=0)
    with pytest.raises(SettingsError, match="too little free memory for 1 image"):
        grown()


def test_float16_with_its_loss_scale_follows_float32(grown):
    assert_alike(grown(precision="float16"), grown(), within=0.02)


class Waits(TorchDispatchMode):
    """Collects the operators that make a GPU's host wait: those that read a value, or whose shape depends on one."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        masked = operator.overloadpacket is torch.ops.aten.index and any(
            index is not None and index.dtype == torch.bool for index in arguments[1]
        )
        shaped = torch.Tag.dynamic_output_shape in operator.tags and operator.overloadpacket is not torch.ops.aten.index
        if masked or shaped or torch.Tag.data_dependent_output in operator.tags:
            self.found.append(operator)
        return operator(*arguments, **named or {})


@pytest.mark.parametrize("method", [name for name in METHODS if METHODS[name].keyed])
def test_a_step_never_reads_a_value(grown, stock_kernels, monkeypatch, bert, method):
    waits, step = Waits(), Descent.step

    def watched(*given):
        with waits:
            step(*given)

    stock_kernels()
    monkeypatch.setattr(Descent, "step", watched)
    grown(method=method, guidance="lgcl", text_encoder=bert, epochs=1)
    assert waits.found == []
    with waits:
        noise(1).item()
    assert waits.found


def test_a_block_compiles_whole_and_once_for_all_blocks(backbone, stock_kernels, monkeypatch):
    graphs = []
    counting = partial(torch.compile, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", counting)
    stock_kernels()
    vit, pixels, prefix = open_vit(backbone), noise(2, 3, 32, 32), noise(2, 2, 2, 3, 16)
    compiled = vit.for_training(compiled=True)(pixels, prefixes=lambda *_: prefix)
    torch.testing.assert_close(compiled, vit(pixels, prefixes=lambda *_: prefix))
    assert len(graphs) == 3  # the QKV product, the rest of a block, and that of the last block


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize(("precision", "compile_from"), [("float32", 10**9), ("float16", 10**9), ("auto", 0)])
@pytest.mark.parametrize("method", METHODS)
def test_a_gpu_follows_the_cpu(grown, monkeypatch, method, precision, compile_from):
    monkeypatch.setattr(learner, "COMPILE_FROM", compile_from)
    assert_alike(grown(method=method, device="cuda", precision=precision), grown(method=method), within=0.05)
