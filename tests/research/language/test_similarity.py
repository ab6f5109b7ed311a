import json

import pytest
import torch

from evergrow import Classifier, DataError, SettingsError
from evergrow.research.language.attributes import read_attributes
from evergrow.research.language.similarity import Classes, Match, SimilaritySettings, compare, generators_for
from evergrow.utils.progress import Progress
from support import FIRST, SECOND, THIRD, pictures


def by_text(new, old, **settings):
    return compare(Classes(new, None), Classes(old, None), SimilaritySettings(**settings), Progress())


def test_similarity_is_averaged_over_the_new_vectors():
    one = Classes(["a"], lambda: torch.tensor([[2.0, 0]]))
    two = Classes(["b", "c"], lambda: torch.tensor([[3.0, 4], [1, 0]]))
    assert compare(one, two, SimilaritySettings(), Progress()).similarity == pytest.approx(1)
    comparison = compare(two, one, SimilaritySettings(), Progress())
    assert comparison.similarity == pytest.approx(0.8)
    assert comparison.pairs == [Match("c", "a", 1, [], []), Match("b", "a", pytest.approx(0.6), [], [])]


@pytest.mark.parametrize(("similarity", "count"), [(1, 1), (0.86, 1), (0.7, 2), (0.59, 3), (0, 5), (-0.5, 5)])
def test_generators_are_rounded_up_and_bounded(similarity, count):
    assert generators_for(similarity, 5) == count


def test_an_attribute_counts_once_and_a_name_as_plain_words(bert, tmp_path):
    (file := tmp_path / "a.json").write_text(json.dumps({"a": ["red"], "b": ["red", "long"], "c": ["Red"]}))
    assert len(by_text(["b", "c"], ["a"], attributes=file, similarity_encoder=bert).pairs) == 2
    named = by_text(["01.long_red"], ["blue", "long red"], similarity="names", similarity_encoder=bert)
    assert named.pairs == [Match("01.long_red", "long red", pytest.approx(1), [], [])]


def test_the_supplements_example(reference):
    file = reference("data/similarity-example.json")
    alike = by_text(
        ["hermit crab", "flamingo", "american egret"], ["lorikeet", "hummingbird", "toucan"], attributes=file
    )
    unlike = by_text(
        ["school bus", "schooner", "shield"], ["goldfish", "great white shark", "hammerhead"], attributes=file
    )
    assert (alike.similarity, unlike.similarity) == pytest.approx((0.61, 0.35), abs=0.01)


def test_the_packaged_attributes_spare_cifar_two_fifths_of_its_generators():
    names = list(read_attributes("cifar100").phrases)
    later = [by_text(names[at : at + 10], names[:at], attributes="cifar100").generators for at in range(10, 100, 10)]
    assert 5 + sum(later) <= 30


def test_a_model_keeps_its_attributes_and_not_their_file(tiny, bert, tmp_path):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    first.write_text(json.dumps({"green": ["round"], "red": ["long", "flat"]}))
    second.write_text(json.dumps({"blue": ["long"], "cyan": ["round"], "yellow": ["flat"]}))
    tiny(similarity_encoder=bert).learn(pictures(FIRST), attributes=first).save(tmp_path / "model")
    first.unlink()
    model = Classifier.load(tmp_path / "model")
    with pytest.raises(SettingsError, match=r"none for blue, cyan, yellow\. Give attributes="):
        model.learn(pictures(SECOND))
    with pytest.raises(DataError, match="no attributes for black, white"):
        model.learn(pictures(THIRD), attributes=second)
    task = model.learn(pictures(SECOND), attributes=second).info()["tasks"][1]
    assert (task["compared_by"], task["similarity"], task["generators"]) == ("attributes", pytest.approx(1), 1)


def test_attributes_that_nothing_would_read_are_refused(tiny):
    for model in (tiny(similarity="names"), tiny().learn(pictures(FIRST))):
        with pytest.raises(SettingsError, match="does not read them"):
            model.learn(pictures(SECOND), attributes="cifar100")
