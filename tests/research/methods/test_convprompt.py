import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow import SettingsError
from evergrow.research.heads.linear import LinearHead
from evergrow.research.methods import convprompt
from evergrow.research.methods.base import NewTask, PastTask
from evergrow.research.methods.convprompt import ConvPrompt, ConvPromptSettings, Projector
from evergrow.research.methods.prompting import heaviest_task
from evergrow.research.methods.weights import orthogonal_rows
from evergrow.research.training import micro_batches
from evergrow.utils.progress import Progress
from support import FIRST, assert_same_with_gradients, moves, noise, open_backbone, pictures, plain_vit

PROJECTOR = {"weight1": "0.weight", "bias1": "0.bias", "weight2": "1.weight", "bias2": "1.bias"}


def grown(vit, generators, **settings):
    method = ConvPrompt(ConvPromptSettings(**settings), vit, torch.Generator().manual_seed(0))
    for count in generators:
        method.restore_task(PastTask("abc", {"generators": count, "compared_by": "none"}))
    return method


@torch.no_grad()
def fill_held(method, case, suffix):
    method.shared.copy_(case[f"shared{suffix}"])
    for ours, theirs in PROJECTOR.items():
        getattr(method.projector, ours).copy_(case[f"projector{suffix}.{theirs}"])


def test_matches_the_authors_implementation(reference):
    folder = reference("vectors/convprompt")
    case, vit = load_file(folder / "case.safetensors"), open_backbone(folder / "backbone")
    method = grown(vit, [2, 1], blocks=3, length=4, kernel_size=3)
    for task, rows in zip(method.generators, (slice(0, 2), slice(2, 3)), strict=True):
        names = {"kernels": "kernels", "biases": "kernel_biases", "keys": "keys"}
        task.load_state_dict({ours: case[theirs][rows] for ours, theirs in names.items()})
    head = LinearHead(None, 32)
    for _ in range(2):
        head.restore_task(3, lambda: method.new_readout(32, 3, torch.Generator()))
    head.readouts.load_state_dict({name[5:]: case[name] for name in case if name.startswith("head.")})
    fill_held(method, case, "_before")
    training = method.start_training(vit, method.settings)
    fill_held(method, case, "")

    step = training.step(case["pixels"], *training.prepare())
    features = step.features
    cross_entropy = F.cross_entropy(head.readouts[1](features), case["labels"] - 3)
    loss = cross_entropy + step.loss
    loss.backward()

    ours = {
        "features": features,
        "logits": head.scorer()(features),
        "cross_entropy": cross_entropy,
        "loss": loss,
        "grad.shared": method.shared.grad,
        "grad.last_kernel": method.generators[1].kernels.grad[0],
        "grad.last_key": method.generators[1].keys.grad[0],
        "grad.projector.0.weight": method.projector.weight1.grad,
    }
    assert {f"expected.{name}" for name in ours} == {name for name in case if name.startswith("expected.")}
    for name, value in ours.items():
        expected = case[f"expected.{name}"].reshape(value.shape)
        assert (value - expected).abs().max() <= 2e-5 * expected.abs().max(), name


def plain_features(method, vit, pixels):
    """The equations, one image, block, head and generator at a time."""
    generators = [
        parts for task in method.generators for parts in zip(task.kernels, task.biases, task.keys, strict=True)
    ]
    projector, size = method.projector, method.settings.kernel_size

    def mix(token, *at):
        query = projector.weight2 @ (projector.weight1 @ token + projector.bias1).relu() + projector.bias2
        windows = method.shared[at].unfold(0, size, 1).unfold(1, size, 1)
        return sum(
            F.cosine_similarity(query, key, dim=0) * ((windows * kernels[at]).sum((2, 3)) + biases[at])
            for kernels, biases, key in generators
        )

    def prefix(block, side, head, entering):
        if block >= len(method.shared):
            return None
        return sum(mix(entering[at], at, side, head) for at in range(max(0, block - 1), block + 1))

    return torch.stack([plain_vit(vit, image, prefix, norms=method.norms)[0] for image in pixels])


@pytest.mark.parametrize(("generators", "blocks"), [([3], 2), ([2, 1, 2], 3)])
def test_the_fast_form_equals_a_plain_loop(backbone, generators, blocks):
    vit, pixels = open_backbone(backbone), noise(3, 3, 32, 32)
    method = grown(vit, [], blocks=blocks, length=5, kernel_size=4, similarity="none")
    for seed, count in enumerate(generators):
        rng = torch.Generator().manual_seed(seed)
        method._add_generators(orthogonal_rows(count, method._keys(), rng), rng)
    fast, plain = method.encoder(vit)(pixels), plain_features(method, vit, pixels)
    frozen = {task.kernels for task in method.generators[:-1]}
    assert_same_with_gradients(fast, plain, [tensor for tensor in method.parameters() if tensor not in frozen])


def add_tasks(method, class_means):
    past, rng = [], torch.Generator().manual_seed(0)
    for means in class_means:
        task = NewTask("abc"[: 2 if means is None else len(means)], lambda means=means: means + 0, past[:], Progress())
        past.append(PastTask(task.classes, method.add_task(task, method.settings, rng)))
    return [(task.notes["generators"], task.notes["similarity"]) for task in past]


def test_a_task_gets_fewer_generators_the_more_it_resembles_earlier_ones(backbone):
    axes = torch.eye(32)
    notes = add_tasks(grown(open_backbone(backbone), []), [axes[:2], axes[:1], axes[[1, 2]], axes[5:7]])
    assert notes == [(5, None), (1, 1), (3, 0.5), (5, 0)]


def test_without_similarity_every_task_gets_the_most_and_no_image_is_read(backbone):
    method = grown(open_backbone(backbone), [], similarity="none", max_generators=4)
    assert add_tasks(method, [None, None]) == [(4, None), (4, None)]
    keys = torch.cat([task.keys for task in method.generators])
    assert_close(keys @ keys.T, torch.eye(8), atol=1e-6, rtol=0)


def test_a_later_task_moves_the_norms_slowly(tiny):
    moved = moves(tiny("convprompt"), drift_penalty=0)
    assert 0 < moved["method.norms"] < 0.02 * moved["method.shared"]
    assert moves(tiny("convprompt"), norm_rate=0)["method.norms"] == 0


def test_the_penalty_holds_the_shared_weights(tiny):
    assert (
        moves(tiny("convprompt"), drift_penalty=1)["method.shared"]
        < moves(tiny("convprompt"), drift_penalty=0)["method.shared"] / 2
    )


@pytest.mark.parametrize("train_keys", [True, False])
def test_keys_can_be_left_where_they_start(tiny, train_keys):
    keys = tiny(train_keys=train_keys).learn(pictures(FIRST))._loaded.learner.method.generators[0].keys
    assert torch.allclose(keys @ keys.T, torch.eye(5), atol=1e-5) != train_keys


def test_components_are_made_once_a_step_and_once_for_prediction(tiny, monkeypatch):
    calls, correlate = [], convprompt.correlate
    monkeypatch.setattr(convprompt, "correlate", lambda *given: calls.append(1) or correlate(*given))
    monkeypatch.setattr(micro_batches, "CPU_BYTES", 1)
    model = tiny("convprompt", epochs=1, batch_size=4).learn(pictures(FIRST))
    assert len(calls) == 3
    model.predict(pictures(FIRST, 20)[0])
    model.evaluate(pictures(FIRST))
    assert len(calls) == 4


def test_more_blocks_than_the_backbone_has_are_refused(backbone):
    with pytest.raises(SettingsError, match="only 3"):
        grown(open_backbone(backbone), [], blocks=4)


def test_the_projector_starts_as_a_new_vits_layers_do():
    projector = Projector(768, torch.Generator().manual_seed(0))
    for weight, bias in ((projector.weight1, projector.bias1), (projector.weight2, projector.bias2)):
        assert (weight.std().item(), bias.any()) == (pytest.approx(0.02, rel=0.02), False)
        assert weight.abs().max() > 0.07  # neither uniform, nor cut off at two deviations


def test_the_heaviest_task_goes_by_mean_absolute_weight():
    weights = [torch.tensor([[0.3, 0.3, -0.5], [0.9, 0.1, 0.2]]), torch.tensor([[0.3, 0.3, 0.3], [0.1, -0.9, 0.7]])]
    assert heaviest_task(weights, [2, 1]).tolist() == [1, 0]
