"""The default head's accuracy on real SigLIP 2 embeddings of Fashion-MNIST, which write_fashion_embeddings.py made.

The tests use the draws and measures of benchmarks/ablation.py. If a deliberate change to the head moves a figure, check
the change with that script before updating the figure here.
"""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ablation import RECIPE, SITUATIONS, TERMS, DataSet, Draw, ablate, mean_measures, trials_of
from evergrow.heads.base import Sample, Texts
from evergrow.heads.config import HeadConfig

DRAWS = 5
TOLERANCE = 0.6
"""In percentage points. Rounding can change the answers for a photo or two."""


@pytest.fixture(scope="module")
def fashion():
    with np.load(Path(__file__).with_name("fashion_embeddings.npz")) as stored:
        photos = Sample(stored["embeddings"].astype(np.float32), stored["labels"])
        texts = stored["texts"].astype(np.float32)
        return DataSet(photos, Texts(texts, float(stored["text_scale"]), blank=stored["blank"].astype(np.float32)))


def measured(data, situation):
    trials = []
    for draw_number in range(DRAWS):
        trials += trials_of(SITUATIONS[situation], [data], draw_number)
    return mean_measures(trials)


@pytest.mark.parametrize(
    ("situation", "accuracy", "brier_score"),
    [
        ("1 photo", 77.5, 36.1),
        ("5 photos", 82.8, 27.7),
        ("all photos", 85.2, 22.4),
        ("uneven classes", 81.2, 26.9),
        ("some names missing", 76.5, 34.6),
        ("names alone", 88.9, 20.2),
        ("some by name, all photos", 78.0, 29.8),
        ("mixed classes", 86.8, 17.0),
        ("1 photo beside many", 77.6, 33.1),
    ],
)
def test_accuracy_and_confidences_are_no_worse_than_before(fashion, situation, accuracy, brier_score):
    measures = measured(fashion, situation)
    assert measures["accuracy"] >= accuracy - TOLERANCE
    assert -measures["Brier score"] <= brier_score + TOLERANCE


def test_untaught_classes_are_detected_no_worse_than_before(fashion):
    measures = measured(fashion, "unknowns, all photos")
    assert measures["AUROC"] >= 86.5 - TOLERANCE
    assert measures["untaught caught"] >= 48
    assert -measures["false alarms"] <= 3


@pytest.mark.parametrize("name", ["5 photos", "some by name, unknowns", "mixed classes"])
def test_the_ablations_compressed_embeddings_give_the_same_scores(fashion, name):
    situation = SITUATIONS[name]
    no_unrelated_photos = fashion.photos.embeddings[:0]
    trial = situation.build(Draw(fashion, no_unrelated_photos, situation, np.random.default_rng(0)))

    def scores(trial):
        head, _ = trial.fit(HeadConfig(), RECIPE.head)
        return head.scorer()(trial.validation.embeddings)

    logits, novelty = scores(trial.compressed())
    expected_logits, expected_novelty = scores(trial)
    assert_allclose(logits, expected_logits, atol=1e-2)
    assert_allclose(novelty, expected_novelty, atol=1e-3)


def test_the_ablation_finds_that_names_help_with_one_photo(fashion):
    effects = ablate({"name prior": TERMS["name prior"]}, [fashion], DRAWS)["name prior"]
    [effect] = [effect for effect in effects if effect.situation == "1 photo" and effect.measure == "accuracy"]
    assert effect.is_clear
    assert effect.gain > 0


def test_every_term_of_the_ablation_names_existing_constants_and_situations():
    for term in TERMS.values():
        assert HeadConfig(**term.config) != HeadConfig() or term.settings
        assert set(term.situations) <= set(SITUATIONS)
