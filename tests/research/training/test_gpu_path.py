"""What a GPU does differently, run on the CPU. tests/device/test_cuda.py needs a real one."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from evergrow import Classifier, SettingsError
from evergrow.recipes.components import METHODS
from evergrow.recipes.settings import TrainingSettings
from evergrow.research.backbones import compiling
from evergrow.research.backbones.vit import ViT
from evergrow.research.training import feed, learner, micro_batches
from evergrow.research.training.loop import Objective, Trainer
from support import FIRST, SECOND, TRAINED, assert_alike, noise, open_backbone, pictures, with_head


@pytest.fixture
def grown(tiny):
    return lambda **given: tiny(**{"head": "linear"} | given).learn(pictures(FIRST)).learn(pictures(SECOND))


@pytest.fixture
def stock_kernels(monkeypatch):
    return lambda: monkeypatch.setenv("EVERGROW_KERNELS", "stock")


@pytest.mark.parametrize("method", METHODS)
def test_stock_kernels_and_micro_batches_give_the_same_model(grown, stock_kernels, monkeypatch, bert, method):
    settings = with_head(method) | ({"guidance": "lgcl", "text_encoder": bert} if METHODS[method].trains else {})
    expected = grown(**settings)
    stock_kernels()
    monkeypatch.setattr(micro_batches, "CPU_BYTES", 2 * 17 * 32 * 4)  # two images
    assert_alike(grown(**settings), expected)


def test_held_images_give_the_same_model(grown, monkeypatch):
    expected = grown()
    monkeypatch.setitem(feed.HELD_BYTES, "cpu", 10**6)
    monkeypatch.setattr(feed, "batches", None)
    assert_alike(grown(), expected, within=0.01)


MPS_FULL = RuntimeError("MPS backend out of memory (MPS allocated: 9.02 GiB, max allowed: 9.07 GiB).")


def run_out_of_memory(monkeypatch, above, error=torch.OutOfMemoryError):
    call = ViT.__call__

    def limited(vit, *given, **named):
        if len(outputs := call(vit, *given, **named)) > above:
            raise error
        return outputs

    monkeypatch.setattr(ViT, "__call__", limited)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), MPS_FULL, RuntimeError("Invalid buffer size: 9.75 GB")])
def test_a_batch_too_large_for_memory_is_split_with_the_same_result(grown, monkeypatch, error):
    expected = grown()
    run_out_of_memory(monkeypatch, 2, error)
    assert_alike(grown(), expected)


def test_another_fault_is_not_taken_for_a_lack_of_memory(grown, monkeypatch):
    run_out_of_memory(monkeypatch, 2, RuntimeError("another fault"))
    with pytest.raises(RuntimeError, match="another fault"):
        grown()


def full(*_):
    raise MPS_FULL


def test_images_that_find_no_room_on_the_device_are_read_again(grown, monkeypatch):
    expected = grown()
    monkeypatch.setitem(feed.HELD_BYTES, "cpu", 10**6)
    monkeypatch.setattr(feed.HeldImages, "of", full)
    assert_alike(grown(), expected)


@pytest.mark.parametrize(("owner", "name", "what"), [(ViT, "__init__", "backbone"), (learner.Learner, "to", "model")])
def test_no_memory_to_open_a_model_is_named_and_is_no_damage(grown, monkeypatch, tmp_path, owner, name, what):
    grown().save(tmp_path)
    monkeypatch.setattr(owner, name, full)
    with pytest.raises(SettingsError, match=f"too little free memory for the {what}"):
        Classifier.load(tmp_path)


def test_float16_on_mps_keeps_away_from_the_fused_adam(monkeypatch):
    monkeypatch.setattr(torch.amp, "GradScaler", lambda *_, **__: None)
    monkeypatch.setattr(torch, "zeros", lambda size, device: torch.empty(size))
    fused = []
    for kind, dtype in (("mps", torch.float16), ("mps", torch.float32), ("cuda", torch.float16)):
        device = torch.device(kind)
        extractor = SimpleNamespace(ranks=None, device=device, backbone=SimpleNamespace(device=device, dtype=dtype))
        trainer = Trainer(extractor, Objective([([torch.nn.Parameter(noise(2))], 1)], None), TrainingSettings())
        fused.append(trainer.optimiser.defaults["fused"])
    assert fused == [False, True, True]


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


@pytest.mark.parametrize("method", TRAINED)
def test_a_step_never_reads_a_value(grown, stock_kernels, monkeypatch, bert, method):
    waits, step = Waits(), Trainer.step

    def watched(*given):
        with waits:
            step(*given)

    stock_kernels()
    monkeypatch.setattr(Trainer, "step", watched)
    grown(**with_head(method), guidance="lgcl", text_encoder=bert, epochs=1)
    assert waits.found == []
    with waits:
        noise(1).item()
    assert waits.found


def test_a_block_compiles_whole_and_once_for_all_blocks(backbone, stock_kernels, monkeypatch):
    graphs = []
    counting = partial(torch.compile, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)
    monkeypatch.setattr(torch, "compile", counting)
    stock_kernels()
    vit, pixels, prefix = open_backbone(backbone), noise(2, 3, 32, 32), noise(2, 2, 2, 3, 16)
    compiled = vit.for_training(compiled=True)(pixels, prefixes=lambda *_: prefix)
    torch.testing.assert_close(compiled, vit(pixels, prefixes=lambda *_: prefix))
    assert len(graphs) == 5  # the QKV product; attention and the MLP; and those two for the last block's one token


@pytest.fixture
def compiler(stock_kernels, monkeypatch):
    """Training compiles with the backend that is given."""

    def use(backend):
        torch.compiler.reset()
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
        monkeypatch.setattr(ViT, "for_training", lambda vit, size, _, real=ViT.for_training: real(vit, size, True))

    stock_kernels()
    yield use
    torch.compiler.reset()


def test_dualprompt_stays_within_the_limit_of_graphs(grown, compiler, caplog):
    graphs = []
    compiler(lambda graph, _: graphs.append(graph) or graph)
    # The tiny backbone has fewer kinds of block than a real one, so PyTorch's own limit is lowered.
    with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True, recompile_limit=2):
        grown(method="dualprompt", expert_length=7, epochs=1)
    assert (4 < len(graphs) < compiling.MOST_GRAPHS, "Compiling failed" in caplog.text) == (True, False)


def test_a_compiler_that_fails_costs_one_line_a_task(grown, compiler, caplog, capfd):
    def broken(*_):
        raise RuntimeError("no C compiler was found")

    expected = grown(epochs=1)
    compiler(broken)
    assert_alike(grown(epochs=1), expected)
    assert (caplog.text.count("Compiling failed"), "Traceback" in caplog.text + capfd.readouterr().err) == (2, False)


def test_nothing_is_compiled_for_a_gpu_without_triton(monkeypatch):
    monkeypatch.setattr(compiling, "find_spec", lambda _: None)
    assert compiling.compiled([noise], torch.device("cuda")) == [noise]
