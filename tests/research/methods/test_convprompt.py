"""ConvPrompt against its equations and against the authors' implementation."""

from unittest.mock import Mock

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
from evergrow.research.training import micro_batches
from evergrow.utils.reporting import Progress
from support import FIRST, assert_same_with_gradients, moves, noise, open_backbone, pictures, plain_vit

AUTHORS_PROJECTOR_NAMES = {"weight1": "0.weight", "bias1": "0.bias", "weight2": "1.weight", "bias2": "1.bias"}
AUTHORS_GENERATOR_NAMES = {"kernels": "kernels", "biases": "kernel_biases", "keys": "keys"}


def new_convprompt(vit, **settings):
    return ConvPrompt(ConvPromptSettings(**settings), vit, torch.Generator().manual_seed(0))


@torch.no_grad()
def load_shared_weights(method, case, suffix=""):
    """Load the shared embedding and the projector. The suffix `_before` selects those of the previous task."""
    method.shared.copy_(case[f"shared{suffix}"])
    for name, authors_name in AUTHORS_PROJECTOR_NAMES.items():
        getattr(method.projector, name).copy_(case[f"projector{suffix}.{authors_name}"])


def load_generators(method, case):
    """Load a first task with two generators and a second task with one."""
    for rows in ([0, 1], [2]):
        method.restore_task(PastTask(["a", "b", "c"], {"generators": len(rows), "compared_by": "none"}))
        state = {name: case[authors_name][rows] for name, authors_name in AUTHORS_GENERATOR_NAMES.items()}
        method.generators[-1].load_state_dict(state)


def load_head(method, case):
    """Load a linear head for two tasks of three classes."""
    head = LinearHead(None, 32)
    for _ in range(2):
        head.restore_task(3, lambda: method.new_readout(32, 3, torch.Generator()))
    state = {name.removeprefix("head."): tensor for name, tensor in case.items() if name.startswith("head.")}
    head.readouts.load_state_dict(state)
    return head


def test_a_training_step_matches_the_authors_implementation(reference):
    folder = reference("vectors/convprompt")
    case = load_file(folder / "case.safetensors")
    vit = open_backbone(folder / "backbone")
    method = new_convprompt(vit, blocks=3, length=4, kernel_size=3)
    load_generators(method, case)
    head = load_head(method, case)
    # The penalty measures the distance from the weights at the start of training.
    load_shared_weights(method, case, suffix="_before")
    training = method.start_training(vit, method.settings)
    load_shared_weights(method, case)

    step = training.step(case["pixels"], *training.prepare())
    labels_within_task = case["labels"] - 3
    cross_entropy = F.cross_entropy(head.readouts[1](step.features), labels_within_task)
    loss = cross_entropy + step.loss
    loss.backward()

    results = {
        "features": step.features,
        "logits": head.scorer()(step.features),
        "cross_entropy": cross_entropy,
        "loss": loss,
        "grad.shared": method.shared.grad,
        "grad.last_kernel": method.generators[1].kernels.grad[0],
        "grad.last_key": method.generators[1].keys.grad[0],
        "grad.projector.0.weight": method.projector.weight1.grad,
    }
    assert {f"expected.{name}" for name in results} == {name for name in case if name.startswith("expected.")}
    for name, value in results.items():
        expected = case[f"expected.{name}"].reshape(value.shape)
        assert (value - expected).abs().max() <= 2e-5 * expected.abs().max(), name


def reference_feature(method, vit, image):
    """Compute one image's feature from the equations, one block, head and generator at a time."""
    projector = method.projector
    kernel_size = method.settings.kernel_size

    def prompt(class_token, block, key_or_value, head):
        hidden = F.relu(projector.weight1 @ class_token + projector.bias1)
        query = projector.weight2 @ hidden + projector.bias2
        plane = (block, key_or_value, head)
        windows = method.shared[plane].unfold(0, kernel_size, 1).unfold(1, kernel_size, 1)
        total = 0
        for task in method.generators:
            for kernels, biases, key in zip(task.kernels, task.biases, task.keys, strict=True):
                component = (windows * kernels[plane]).sum((2, 3)) + biases[plane]
                total = total + F.cosine_similarity(query, key, dim=0) * component
        return total

    def prefix(block, key_or_value, head, class_tokens):
        if block >= len(method.shared):
            return None
        current = prompt(class_tokens[block], block, key_or_value, head)
        if block == 0:
            return current
        return current + prompt(class_tokens[block - 1], block - 1, key_or_value, head)

    return plain_vit(vit, image, prefix, norms=method.norms)[0]


@pytest.mark.parametrize(("generator_counts", "blocks"), [([3], 2), ([2, 1, 2], 3)])
def test_features_and_gradients_match_the_equations(vit, generator_counts, blocks):
    pixels = noise(3, 3, 32, 32)
    method = new_convprompt(vit, blocks=blocks, length=5, kernel_size=4, similarity="none")
    for seed, count in enumerate(generator_counts):
        method.add_generators(count, torch.Generator().manual_seed(seed))

    features = method.encoder(vit)(pixels)
    expected = torch.stack([reference_feature(method, vit, image) for image in pixels])
    frozen_kernels = {task.kernels for task in method.generators[:-1]}
    with_gradients = [parameter for parameter in method.parameters() if parameter not in frozen_kernels]
    assert_same_with_gradients(features, expected, with_gradients)


def add_tasks(method, class_means_by_task, rng):
    """Add one task per tensor of class means, and return the method's notes about each."""
    tasks = []
    for class_means in class_means_by_task:
        classes = ["a", "b"][: len(class_means)]
        task = NewTask(classes, class_means.clone, list(tasks), Progress())
        tasks.append(PastTask(classes, method.add_task(task, method.settings, rng)))
    return [task.notes for task in tasks]


def test_a_task_gets_fewer_generators_the_more_it_resembles_earlier_ones(vit, rng):
    axes = torch.eye(32)
    notes = add_tasks(new_convprompt(vit), [axes[[0, 1]], axes[[0]], axes[[1, 2]], axes[[5, 6]]], rng)
    assert [task["similarity"] for task in notes] == [None, 1, 0.5, 0]
    assert [task["generators"] for task in notes] == [5, 1, 3, 5]


def test_without_similarity_every_task_gets_the_maximum_and_no_image_is_read(vit, rng):
    method = new_convprompt(vit, similarity="none", max_generators=4)
    compute_class_means = Mock()
    tasks = []
    for classes in (["a", "b"], ["c", "d"]):
        notes = method.add_task(NewTask(classes, compute_class_means, list(tasks), Progress()), method.settings, rng)
        assert notes["generators"] == 4
        assert notes["similarity"] is None
        tasks.append(PastTask(classes, notes))
    compute_class_means.assert_not_called()


def test_the_keys_of_all_tasks_start_orthonormal(vit, rng):
    method = new_convprompt(vit, similarity="none", max_generators=4)
    add_tasks(method, [noise(2, 32), noise(2, 32)], rng)
    keys = method.generator_keys()
    assert_close(keys @ keys.T, torch.eye(8), atol=1e-6, rtol=0)


def test_a_later_task_moves_the_norms_slowly(tiny):
    distances = moves(tiny("convprompt"), drift_penalty=0)
    assert 0 < distances["method.norms"] < 0.02 * distances["method.shared"]


def test_a_norm_rate_of_zero_freezes_the_norms_after_the_first_task(tiny):
    assert moves(tiny("convprompt"), norm_rate=0)["method.norms"] == 0


def test_the_penalty_keeps_the_shared_embedding_close_to_the_previous_tasks(tiny):
    with_penalty = moves(tiny("convprompt"), drift_penalty=1)
    without_penalty = moves(tiny("convprompt"), drift_penalty=0)
    assert with_penalty["method.shared"] < without_penalty["method.shared"] / 2


@pytest.mark.parametrize("train_keys", [True, False])
def test_the_keys_move_only_with_train_keys(tiny, method_of, train_keys):
    model = tiny(train_keys=train_keys).learn(pictures(FIRST))
    keys = method_of(model).generator_keys()
    are_still_orthonormal = torch.allclose(keys @ keys.T, torch.eye(5), atol=1e-5)
    assert are_still_orthonormal != train_keys


def test_components_are_computed_once_per_step_and_once_for_prediction(tiny, monkeypatch):
    correlate = Mock(wraps=convprompt.correlate)
    monkeypatch.setattr(convprompt, "correlate", correlate)
    monkeypatch.setattr(micro_batches, "MAX_CPU_BYTES", 1)  # so that each batch is split into micro-batches

    model = tiny("convprompt", epochs=1, batch_size=4).learn(pictures(FIRST))
    assert correlate.call_count == 3  # 12 images in batches of 4

    images, _ = pictures(FIRST, 20)
    model.predict(images)
    model.evaluate(pictures(FIRST))
    assert correlate.call_count == 4


def test_more_blocks_than_the_backbone_has_are_refused(vit):
    with pytest.raises(SettingsError, match="only 3"):
        new_convprompt(vit, blocks=4)


def test_the_projector_is_initialised_like_the_layers_of_a_new_vit(rng):
    projector = Projector(768, rng)
    for weight in (projector.weight1, projector.weight2):
        assert weight.std().item() == pytest.approx(0.02, rel=0.02)
        assert weight.abs().max() > 0.07  # so it is neither uniform nor truncated at two standard deviations
    assert not projector.bias1.any()
    assert not projector.bias2.any()
