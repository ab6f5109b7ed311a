import shutil

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow import Classifier
from evergrow.data.sources.opening import open_labelled
from evergrow.recipes.registry import METHODS
from evergrow.research.language.encoders import load_text_encoder
from evergrow.research.language.guidance import LGCL, LGCLSettings, projected, task_vector
from evergrow.utils.progress import Progress
from support import COLOURS, FIRST, SECOND, THIRD, noise, picture, pictures

KEYED = [name for name, method in METHODS.items() if method.keyed]


@pytest.fixture(scope="module")
def encoder(bert):
    return load_text_encoder(bert, Progress())


def guide(bert, tasks):
    return LGCL(LGCLSettings(text_encoder=bert, task_weight=0.3, class_weight=0.7), tasks, Progress())


def cos(first, second):
    return F.cosine_similarity(first, second, dim=-1)


def test_both_losses_as_the_equations_give_them(bert, encoder):
    features, keys, labels = noise(3, 24), noise(3, 2, 24, seed=1), torch.tensor([1, 0, 1])
    red, both, blue, green = encoder.embed(
        [f"A photo of {text}." for text in ("red", "blue or green", "blue", "green")]
    )
    task_loss = (1 - cos(keys, both) + cos(keys, red)).mean()
    class_loss = (1 - cos(features, torch.stack([green, blue, green])) + cos(features, red)).mean()
    loss = guide(bert, [["01.red"], ["blue", "green"]]).loss(features, keys, labels, torch.randint(99, (3, 2)))
    assert_close(loss, 0.3 * task_loss + 0.7 * class_loss)

    first = guide(bert, [["blue", "green"]]).loss(features, keys, labels, torch.randint(99, (3, 2)))
    assert_close(first, 0.3 * (1 - cos(keys, both)).mean())


def test_each_image_draws_its_own_negatives_from_earlier_tasks(bert):
    guidance = guide(bert, [FIRST, THIRD, SECOND])
    features, keys = torch.ones(40, 24, requires_grad=True), torch.ones(40, 1, 24, requires_grad=True)
    draws = torch.randint(2**62, (40, 2), generator=torch.Generator().manual_seed(0))
    pushes = torch.autograd.grad(guidance.loss(features, keys, torch.zeros(40).long(), draws), [features, keys])
    assert [len(push.unique(dim=0)) for push in pushes] == [4, 2]


@pytest.mark.parametrize("method", KEYED)
def test_training_moves_keys_and_features_to_their_text_and_from_the_negatives(tiny, bert, encoder, method):
    tasks = torch.stack([task_vector(encoder, task) for task in (FIRST, SECOND)])
    classes = projected(encoder.embed([f"A photo of {name}." for name in FIRST + SECOND]), 32)
    data = open_labelled(pictures(SECOND))

    def place(**guidance):
        """How far keys and features lie along the way from the negatives to their own text; and the parameters."""
        model = tiny(method=method, epochs=12, learning_rate=0.03, **guidance)
        model = model.learn(pictures(FIRST), epochs=1).learn(data)._loaded
        pixels = torch.stack([torch.from_numpy(data[row][:32, :32]).permute(2, 0, 1) for row in range(len(data))])
        training = model.learner.method.start_training(model.backbone.extractor.backbone, model.recipe.method)
        step = training.step(model.backbone.extractor.normalise(pixels), *training.prepare())
        (earlier, task), own = projected(tasks, step.keys.shape[2]), classes[2 + data.labels]
        return (
            cos(step.keys, task - earlier).mean(),
            cos(step.features, own - classes[:2].mean(0)).mean(),
            model.state.manifest.parameters,
        )

    plain, guided = place(), place(guidance="lgcl", text_encoder=bert, task_weight=100, class_weight=100)
    assert guided[0] > plain[0] + 0.1
    assert guided[1] > plain[1] + 0.1
    assert guided[2] == plain[2]


@pytest.mark.parametrize("method", KEYED)
def test_a_guided_model_resumes_exactly_and_predicts_without_its_text_encoder(tiny, bert, tmp_path, method):
    copy = shutil.copytree(bert, tmp_path / "bert")
    stayed = tiny(method=method, guidance="lgcl", text_encoder=copy).learn(pictures(FIRST))
    stayed.save(tmp_path / "model")
    Classifier.load(tmp_path / "model", device="cpu", precision="float32").learn(pictures(SECOND)).save(
        tmp_path / "model"
    )
    stayed.learn(pictures(SECOND))
    shutil.rmtree(copy)
    reloaded = Classifier.load(tmp_path / "model", device="cpu", precision="float32")
    assert reloaded.info() == stayed.info()
    assert reloaded.predict(picture("red")) == stayed.predict(picture("red"))


@pytest.mark.parametrize(
    ("tasks", "negatives"),
    [
        ([["red", "blue"]], {"blue"}),
        ([["green", "cyan"], ["red", "blue"]], {"green", "cyan"}),
        ([["green", "red", "blue"], ["red", "blue"]], {"green", "blue"}),
        ([["red"], ["red", "blue"]], {"blue"}),
    ],
)
def test_without_keys_the_class_loss_acts_alone_and_no_class_is_its_own_negative(bert, encoder, tasks, negatives):
    feature, guidance = noise(1, 24), guide(bert, tasks)
    losses = {guidance.loss(feature, None, torch.tensor([0]), torch.full((1, 2), draw)).item() for draw in range(6)}
    red, *others = encoder.embed([f"A photo of {name}." for name in ("red", *negatives)])
    expected = [0.7 * (1 - cos(feature, red) + cos(feature, other)).item() for other in others]
    assert sorted(losses) == pytest.approx(sorted(expected))


def test_it_guides_any_backbone(tiny, other_backbone, bert, encoder):
    def lead(**guidance):
        model = tiny("classic", backbone=other_backbone, epochs=6, learning_rate=0.03, **guidance)
        features = torch.tensor(model.learn(pictures(FIRST)).embed(pictures(FIRST, 1)[0]))
        texts = projected(encoder.embed([f"A photo of {name}." for name in FIRST]), features.shape[1])
        return (cos(features, texts) - cos(features, texts.flip(0))).mean()

    assert lead(guidance="lgcl", text_encoder=bert, class_weight=100) > lead()


def test_a_long_task_sentence_is_split_by_classes_and_averaged(encoder):
    parts = ["A photo of red or green or blue or yellow.", "A photo of cyan or black or white."]
    assert_close(task_vector(encoder, list(COLOURS)), F.normalize(encoder.embed(parts).mean(0), dim=0))


def test_the_map_to_another_width_is_fixed_and_orthogonal():
    vectors = F.normalize(noise(5, 8))
    assert_close(projected(vectors, 20) @ projected(vectors, 20).T, vectors @ vectors.T)
    assert torch.equal(projected(vectors[:2], 4), projected(vectors, 4)[:2])
    assert projected(vectors, 8) is vectors


def test_names_that_mean_nothing_are_mentioned_once(tiny, bert, caplog):
    model = tiny("l2p-lgcl", text_encoder=bert, epochs=1)
    for names in (["class_01", "class_02"], ["class_03", "class_04"]):
        model.learn(pictures(FIRST, 1)[0], names)
    tiny("l2p").learn(pictures(FIRST, 1)[0], ["class_01", "class_02"])
    assert caplog.text.count("mean nothing") == 1
