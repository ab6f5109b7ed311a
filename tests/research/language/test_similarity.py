"""ConvPrompt's task similarity. tests/cli/test_similarity.py tests the command."""

import json

import pytest
import torch

from evergrow import Classifier, DataError, SettingsError
from evergrow.research.language.attributes import read_attributes
from evergrow.research.language.similarity import ClassSet, Match, SimilaritySettings, compare, generator_count
from evergrow.utils.reporting import Progress
from support import FIRST, SECOND, THIRD, pictures


def compare_by_text(new, old, **settings):
    return compare(ClassSet(new, means=None), ClassSet(old, means=None), SimilaritySettings(**settings), Progress())


def write_json(file, attributes):
    file.write_text(json.dumps(attributes))
    return file


def test_the_similarity_is_averaged_over_the_new_tasks_vectors():
    one_class = ClassSet(["a"], lambda: torch.tensor([[2.0, 0]]))
    two_classes = ClassSet(["b", "c"], lambda: torch.tensor([[3.0, 4], [1, 0]]))
    assert compare(one_class, two_classes, SimilaritySettings(), Progress()).similarity == pytest.approx(1)

    comparison = compare(two_classes, one_class, SimilaritySettings(), Progress())
    assert comparison.similarity == pytest.approx(0.8)
    assert comparison.pairs == [Match("c", "a", 1, [], []), Match("b", "a", pytest.approx(0.6), [], [])]


@pytest.mark.parametrize(("similarity", "count"), [(1, 1), (0.86, 1), (0.7, 2), (0.59, 3), (0, 5), (-0.5, 5)])
def test_the_generator_count_is_rounded_up_and_bounded(similarity, count):
    assert generator_count(similarity, max_generators=5) == count


def test_a_shared_attribute_counts_once_whatever_its_letter_case(bert, tmp_path):
    file = write_json(tmp_path / "a.json", {"a": ["red"], "b": ["red", "long"], "c": ["Red"]})
    comparison = compare_by_text(["b", "c"], ["a"], attributes=file, similarity_encoder=bert)
    assert len(comparison.pairs) == 2


def test_class_names_are_compared_as_plain_words(bert):
    comparison = compare_by_text(["01.long_red"], ["blue", "long red"], similarity="names", similarity_encoder=bert)
    assert comparison.pairs == [Match("01.long_red", "long red", pytest.approx(1), [], [])]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (["lorikeet", "hummingbird", "toucan"], ["hermit crab", "flamingo", "american egret"], 0.61),
        (["goldfish", "great white shark", "hammerhead"], ["school bus", "schooner", "shield"], 0.35),
    ],
)
def test_the_two_examples_from_the_papers_supplement(reference, old, new, expected):
    """The supplement reports 0.86 and 0.70 with the authors' text encoder. These are the values with ours."""
    comparison = compare_by_text(new, old, attributes=reference("data/similarity-example.json"))
    assert comparison.similarity == pytest.approx(expected, abs=0.01)


def test_with_the_packaged_attributes_cifar100_needs_at_most_30_of_50_generators():
    names = list(read_attributes("cifar100").phrases)
    total = 5  # for the first task
    for start in range(10, 100, 10):
        total += compare_by_text(names[start : start + 10], names[:start], attributes="cifar100").generators
    assert total <= 30


def test_a_model_stores_its_attributes_so_later_tasks_do_not_need_the_earlier_file(tiny, bert, tmp_path):
    first_file = write_json(tmp_path / "first.json", {"green": ["round"], "red": ["long", "flat"]})
    second_file = write_json(tmp_path / "second.json", {"blue": ["long"], "cyan": ["round"], "yellow": ["flat"]})
    model = tiny(similarity_encoder=bert).learn(pictures(FIRST), attributes=first_file)
    model.save(tmp_path / "model")
    first_file.unlink()
    model = Classifier.load(tmp_path / "model")

    with pytest.raises(SettingsError, match=r"none for blue, cyan, yellow\. Pass attributes="):
        model.learn(pictures(SECOND))
    with pytest.raises(DataError, match="no attributes for black, white"):
        model.learn(pictures(THIRD), attributes=second_file)

    model.learn(pictures(SECOND), attributes=second_file)
    second_task = model.info()["tasks"][1]
    assert second_task["compared_by"] == "attributes"
    assert second_task["similarity"] == pytest.approx(1)
    assert second_task["generators"] == 1


def test_attributes_are_refused_if_the_mode_would_ignore_them(tiny):
    compared_by_names = tiny(similarity="names")
    compared_by_images = tiny().learn(pictures(FIRST))
    for model in (compared_by_names, compared_by_images):
        with pytest.raises(SettingsError, match="does not read them"):
            model.learn(pictures(SECOND), attributes="cifar100")
