"""LGCL's two losses, on their own and added to each method."""

import shutil

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow import Classifier
from evergrow.data.sources.opening import open_labelled
from evergrow.recipes.components import METHODS, GuidedTask
from evergrow.research.language.encoders import load_text_encoder
from evergrow.research.methods.lgcl import LGCL, LGCLSettings, embed_task, project_to_width, with_shuffled_names
from evergrow.utils.reporting import Progress
from support import COLOURS, FIRST, SECOND, THIRD, noise, picture, pictures

METHODS_WITH_KEYS = [name for name, method in METHODS.items() if method.keyed]
TASK_WEIGHT = 0.3
CLASS_WEIGHT = 0.7

# A batch of three images with two keys each. The width of 24 is that of the tiny text encoder.
FEATURES = noise(3, 24)
KEYS = noise(3, 2, 24, seed=1)
LABELS = torch.tensor([1, 0, 1])
DRAWS = torch.randint(99, (3, 2), generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def encoder(bert):
    return load_text_encoder(bert, Progress())


def new_lgcl(bert, tasks, method="l2p", planned_classes=(), **settings):
    settings = LGCLSettings(text_encoder=bert, task_weight=TASK_WEIGHT, class_weight=CLASS_WEIGHT, **settings)
    return LGCL(settings, GuidedTask(tasks, planned_classes, METHODS[method]), Progress())


def embed_photos_of(encoder, subjects):
    return encoder.embed([f"A photo of {subject}." for subject in subjects])


def cos(first, second):
    return F.cosine_similarity(first, second, dim=-1)


def test_both_losses_match_their_equations(bert, encoder):
    lgcl = new_lgcl(bert, [["01.red"], ["blue", "green"]])
    red, blue_or_green, blue, green = embed_photos_of(encoder, ["red", "blue or green", "blue", "green"])
    task_loss = (1 - cos(KEYS, blue_or_green) + cos(KEYS, red)).sum(1).mean()
    class_loss = (1 - cos(FEATURES, torch.stack([green, blue, green])) + cos(FEATURES, red)).mean()

    assert_close(lgcl.task_loss(KEYS, DRAWS[:, 0]), task_loss)
    assert_close(lgcl.class_loss(FEATURES, LABELS, DRAWS[:, 1]), class_loss)
    assert_close(lgcl.loss(FEATURES, KEYS, LABELS, DRAWS), TASK_WEIGHT * task_loss + CLASS_WEIGHT * class_loss)


def test_the_first_task_has_only_the_positive_term_of_the_task_loss(bert, encoder):
    lgcl = new_lgcl(bert, [["blue", "green"]])
    blue_or_green = embed_photos_of(encoder, ["blue or green"])[0]
    expected = TASK_WEIGHT * (1 - cos(KEYS, blue_or_green)).sum(1).mean()
    assert_close(lgcl.loss(FEATURES, KEYS, LABELS, DRAWS), expected)


@pytest.mark.parametrize("method", ["convprompt", "coda"])
def test_the_task_loss_is_averaged_over_the_keys_of_a_method_that_mixes_its_prompts(bert, method):
    summed = new_lgcl(bert, [FIRST, SECOND]).task_loss(KEYS, DRAWS[:, 0])
    averaged = new_lgcl(bert, [FIRST, SECOND], method).task_loss(KEYS, DRAWS[:, 0])
    assert_close(averaged, summed / KEYS.shape[1])


def test_first_task_loss_switches_off_the_first_task_and_no_other(bert):
    batch = FEATURES, KEYS, LABELS, DRAWS
    assert new_lgcl(bert, [FIRST], first_task_loss=False).loss(*batch) == 0
    second_task_loss = new_lgcl(bert, [FIRST, SECOND], first_task_loss=False).loss(*batch)
    assert second_task_loss == new_lgcl(bert, [FIRST, SECOND]).loss(*batch)


def test_a_benchmark_shuffles_the_names_across_its_tasks_and_each_class_keeps_its_new_name():
    names = [f"class {number}" for number in range(30)]
    tasks = [names[:10], names[10:20], names[20:]]
    shuffled = with_shuffled_names(GuidedTask(tasks, names))

    new_names = [name for task in shuffled for name in task]
    assert sorted(new_names) == sorted(names)
    assert all(new != old for new, old in zip(new_names, names, strict=True))
    assert all(set(new) != set(old) for new, old in zip(shuffled, tasks, strict=True))
    assert with_shuffled_names(GuidedTask(tasks[:1], names)) == shuffled[:1]
    assert with_shuffled_names(GuidedTask(tasks, names, seed=1)) != shuffled


def test_shuffled_names_change_the_sentences_of_both_losses(bert):
    tasks = [FIRST, SECOND]
    names = [*FIRST, *SECOND, *THIRD]
    renamed = with_shuffled_names(GuidedTask(tasks, names))
    batch = FEATURES, KEYS, LABELS, DRAWS

    loss = new_lgcl(bert, tasks, planned_classes=names, shuffled_names=True).loss(*batch)
    assert loss == new_lgcl(bert, renamed).loss(*batch)
    assert loss != new_lgcl(bert, tasks).loss(*batch)


def test_outside_a_benchmark_names_are_shuffled_within_each_task_with_a_warning(caplog):
    assert with_shuffled_names(GuidedTask([["a", "b"], ["b", "c", "d"]])) == [["b", "a"], ["a", "d", "c"]]
    assert "only within a task" in caplog.text


def test_each_image_draws_its_own_negatives_from_the_earlier_tasks(bert):
    lgcl = new_lgcl(bert, [FIRST, THIRD, SECOND])
    # The 40 images are identical, so their gradients differ only if their negatives do.
    features = torch.ones(40, 24, requires_grad=True)
    keys = torch.ones(40, 1, 24, requires_grad=True)
    labels = torch.zeros(40, dtype=torch.long)
    draws = torch.randint(2**62, (40, 2), generator=torch.Generator().manual_seed(0))

    lgcl.loss(features, keys, labels, draws).backward()
    assert len(features.grad.unique(dim=0)) == 4  # the number of earlier classes
    assert len(keys.grad.unique(dim=0)) == 2  # the number of earlier tasks


def training_step(classifier, data):
    """Return the `Step` that the classifier's method computes for all of `data` in its latest task."""
    loaded = classifier._loaded
    extractor = loaded.backbone.extractor
    crops = [torch.from_numpy(data[index][:32, :32]).permute(2, 0, 1) for index in range(len(data))]
    training = loaded.learner.method.start_training(extractor.backbone, loaded.recipe.method)
    return training.step(extractor.normalise(torch.stack(crops)), *training.prepare())


@pytest.mark.parametrize("method", METHODS_WITH_KEYS)
def test_training_moves_keys_and_features_from_the_negative_texts_towards_their_own(tiny, bert, encoder, method):
    second_task = open_labelled(pictures(SECOND))

    def train(**guidance):
        model = tiny(method=method, epochs=12, learning_rate=0.03, **guidance)
        model.learn(pictures(FIRST), epochs=1)
        return model.learn(second_task)

    unguided = train()
    guided = train(guidance="lgcl", text_encoder=bert, task_weight=100, class_weight=100)
    unguided_step = training_step(unguided, second_task)
    guided_step = training_step(guided, second_task)

    task_texts = torch.stack([embed_task(encoder, FIRST), embed_task(encoder, SECOND)])
    first_task_text, second_task_text = project_to_width(task_texts, guided_step.keys.shape[2])
    key_direction = second_task_text - first_task_text
    assert cos(guided_step.keys, key_direction).mean() > cos(unguided_step.keys, key_direction).mean() + 0.1

    negative_texts = project_to_width(embed_photos_of(encoder, FIRST), 32)
    positive_texts = project_to_width(embed_photos_of(encoder, SECOND), 32)[second_task.labels]
    directions = positive_texts - negative_texts.mean(0)
    assert cos(guided_step.features, directions).mean() > cos(unguided_step.features, directions).mean() + 0.1

    assert guided.info()["parameters"] == unguided.info()["parameters"]


@pytest.mark.parametrize("method", METHODS_WITH_KEYS)
def test_a_guided_model_resumes_exactly_and_predicts_without_its_text_encoder(tiny, bert, tmp_path, method):
    text_encoder = shutil.copytree(bert, tmp_path / "bert")
    folder = tmp_path / "model"
    in_memory = tiny(method=method, guidance="lgcl", text_encoder=text_encoder).learn(pictures(FIRST))
    in_memory.save(folder)
    resumed = Classifier.load(folder, device="cpu", precision="float32")
    resumed.learn(pictures(SECOND))
    resumed.save(folder)
    in_memory.learn(pictures(SECOND))

    shutil.rmtree(text_encoder)
    reloaded = Classifier.load(folder, device="cpu", precision="float32")
    assert reloaded.info() == in_memory.info()
    assert reloaded.predict(picture("red")) == in_memory.predict(picture("red"))


@pytest.mark.parametrize(
    ("tasks", "negatives_of_red"),
    [
        ([["red", "blue"]], ["blue"]),
        ([["green", "cyan"], ["red", "blue"]], ["green", "cyan"]),
        ([["green", "red", "blue"], ["red", "blue"]], ["green", "blue"]),
        ([["red"], ["red", "blue"]], ["blue"]),
    ],
)
def test_without_keys_only_the_class_loss_applies_and_no_class_is_its_own_negative(
    bert, encoder, tasks, negatives_of_red
):
    lgcl = new_lgcl(bert, tasks)
    feature = noise(1, 24)
    red_label = torch.tensor([0])
    losses = {lgcl.loss(feature, None, red_label, torch.full((1, 2), draw)).item() for draw in range(6)}

    red, *negatives = embed_photos_of(encoder, ["red", *negatives_of_red])
    expected = [CLASS_WEIGHT * (1 - cos(feature, red) + cos(feature, negative)).item() for negative in negatives]
    assert sorted(losses) == pytest.approx(sorted(expected))


def test_the_class_loss_works_on_backbones_that_are_not_vits(tiny, other_backbone, bert, encoder):
    images, _ = pictures(FIRST, 1)

    def margin_after_training(**guidance):
        """Return how much closer the features are to their own class's text than to the other class's."""
        model = tiny("classic", backbone=other_backbone, epochs=6, learning_rate=0.03, **guidance)
        model.learn(pictures(FIRST))
        features = torch.tensor(model.embed(images))
        texts = project_to_width(embed_photos_of(encoder, FIRST), features.shape[1])
        return (cos(features, texts) - cos(features, texts.flip(0))).mean()

    assert margin_after_training(guidance="lgcl", text_encoder=bert, class_weight=100) > margin_after_training()


def test_a_task_sentence_that_is_too_long_is_split_by_classes_and_averaged(encoder):
    parts = embed_photos_of(encoder, ["red or green or blue or yellow", "cyan or black or white"])
    assert_close(embed_task(encoder, list(COLOURS)), F.normalize(parts.mean(0), dim=0))


def test_projecting_to_a_larger_width_preserves_cosines():
    vectors = F.normalize(noise(5, 8))
    projected = project_to_width(vectors, 20)
    assert_close(projected @ projected.T, vectors @ vectors.T)


def test_the_projection_does_not_depend_on_the_vectors():
    vectors = F.normalize(noise(5, 8))
    assert torch.equal(project_to_width(vectors[:2], 4), project_to_width(vectors, 4)[:2])


def test_vectors_of_the_right_width_are_not_projected():
    vectors = F.normalize(noise(5, 8))
    assert project_to_width(vectors, 8) is vectors


def test_meaningless_class_names_cause_one_warning_and_only_with_guidance(tiny, bert, caplog):
    images, _ = pictures(FIRST, 1)
    guided = tiny("l2p-lgcl", text_encoder=bert, epochs=1)
    guided.learn(images, ["class_01", "class_02"])
    guided.learn(images, ["class_03", "class_04"])
    tiny("l2p").learn(images, ["class_01", "class_02"])
    assert caplog.text.count("mean nothing") == 1
