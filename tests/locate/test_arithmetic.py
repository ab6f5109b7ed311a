"""The locators' arithmetic, without any backbone."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from evergrow.locate import anomalies, objects
from evergrow.locate.overlap import Detections, Ranking, iou, match, patch_centres, suppress
from evergrow.model.answers import auroc

LEFT = [0, 0, 0.4, 0.4]
NEAR_LEFT = [0.1, 0, 0.5, 0.4]
RIGHT = [0.6, 0.6, 1, 1]
ELSEWHERE = [0, 0.8, 0.1, 0.9]


def test_overlap_suppression_and_matching():
    boxes = np.array([LEFT, NEAR_LEFT, RIGHT])
    assert iou(boxes[:1], boxes)[0] == pytest.approx([1, 0.6, 0])
    assert suppress(boxes, np.array([0.2, 0.9, 0.5]), max_iou=0.5).tolist() == [1, 2]
    assert match(boxes, np.array([RIGHT, LEFT])).tolist() == [1, -1, 0]


def test_average_precision_interpolates_and_counts_missed_boxes():
    found = Detections(np.array([LEFT, ELSEWHERE, NEAR_LEFT, RIGHT]), np.array([0.9, 0.8, 0.7, 0.6]))
    nothing = Detections(np.empty((0, 4)), np.empty(0))
    ranking = Ranking.of([(found, np.array([LEFT, RIGHT])), (nothing, np.array([LEFT]))])
    assert ranking.average_precision() == pytest.approx((1 + 2 / 4) / 3)


def test_auroc_agrees_with_scikit_learn_on_ties():
    normal, others = np.random.default_rng(0).integers(0, 6, (2, 40)).tolist()
    assert auroc(normal, others) == pytest.approx(roc_auc_score([0] * 40 + [1] * 40, normal + others))


@pytest.mark.parametrize(("box_side", "grid_side"), [(0.3, 24), (0.08, 36), (0.01, 48)])
def test_small_objects_get_a_finer_grid(box_side, grid_side):
    assert objects.side_for(np.array([[0, 0, box_side, 0.5]])) == grid_side


def test_a_sample_prefers_the_boxes_and_its_weights_make_up_for_that():
    grid = np.zeros((24, 24, 2), np.float32)
    samples = [objects.sample_patches(grid, np.array([[0, 0, 0.25, 0.25]]), seed) for seed in range(50)]
    are_inside = [(patch_centres(24)[sample.positions] < 0.25).all(1) for sample in samples]
    assert np.mean([is_inside.sum() for is_inside in are_inside]) > 34
    assert np.mean([sample.weights.sum() for sample in samples]) == pytest.approx(24**2, rel=0.02)


@pytest.mark.parametrize(("side", "box_count", "kept"), [(24, 2, 256), (24, 20, 400), (48, 2, 1024), (48, 200, 48**2)])
def test_a_finer_grid_or_a_crowd_keeps_more_patches(side, box_count, kept):
    corners = 0.9 * np.random.default_rng(0).random((box_count, 2))
    sample = objects.sample_patches(np.zeros((side, side, 2), np.float32), np.hstack([corners, corners + 0.1]), 0)
    assert len(sample.positions) == kept
    assert sample.weights.sum() == pytest.approx(side**2, rel=0.1)


def normal_grid(rng, width=32):
    """Patches of three kinds, as in a scene with several textures."""
    kinds = np.random.default_rng(0).normal(size=(3, width))
    return (kinds[rng.integers(3, size=(24, 24))] + 0.2 * rng.normal(size=(24, 24, width))).astype(np.float32)


def detector_of(grids):
    photos = [anomalies.sample_patches(grid) for grid in grids]
    normal = anomalies.NormalPatches.of([photo.embeddings for photo in photos])
    return anomalies.AnomalyDetector(normal, anomalies.validate_scale(photos), discriminant=None)


def test_few_new_normal_photos_are_false_alarms_even_if_all_are_very_alike():
    rng = np.random.default_rng(3)
    detectors = [detector_of([normal_grid(rng) for _ in range(30)]) for _ in range(6)]
    alarms = [detector.inspect(normal_grid(rng)).anomaly >= 0.5 for detector in detectors for _ in range(40)]
    assert np.mean(alarms) < 0.1


def test_separate_anomalies_get_a_box_each_and_another_subject_one_box_for_all():
    rng = np.random.default_rng(1)
    detector = detector_of([normal_grid(rng) for _ in range(20)])
    grid = normal_grid(rng)
    assert detector.inspect(grid).anomaly < 0.5

    grid[2:5, 3:12] = grid[21:, 21:] = rng.normal(size=32)
    boxes = detector.inspect(grid).regions().at_least(0.99).boxes
    assert sorted((24 * boxes).round(3).tolist()) == [[3, 0.5, 12, 6.5], [18, 18, 24, 24]]

    other_subject = detector.inspect(np.ones_like(grid))
    assert other_subject.anomaly > 0.5
    assert other_subject.regions().boxes.tolist() == [[0, 0, 1, 1]]


def test_taught_regions_reveal_faint_anomalies_of_their_kind_but_not_of_other_kinds():
    rng = np.random.default_rng(4)
    taught_kind, other_kind = np.linalg.qr(rng.normal(size=(128, 2)))[0].T

    def grid_with(kind, strength):
        grid = normal_grid(rng, 256)
        grid[4:7, 15:18, 128:] += strength * kind
        return grid

    grids = [normal_grid(rng, 256) for _ in range(30)]
    plain = detector_of(grids)
    # The taught regions lie on different textures, as real ones do.
    peaks = np.array([plain.inspect(grid_with(taught_kind, 6)).peak_embedding for _ in range(40)])
    taught = replace(plain, discriminant=anomalies.fit_discriminant(list(map(anomalies.sample_patches, grids)), peaks))

    def share_caught(detector, kind, strength):
        return np.mean([detector.inspect(grid_with(kind, strength)).anomaly >= 0.5 for _ in range(40)])

    assert share_caught(plain, taught_kind, 1.3) < 0.5
    assert share_caught(taught, taught_kind, 1.3) > 0.9
    assert share_caught(taught, other_kind, 1.3) < 0.5
    assert share_caught(taught, taught_kind, 0) < 0.2
    assert (24 * taught.inspect(grid_with(taught_kind, 1.5)).regions().boxes[0]).tolist() == [13.5, 2.5, 19.5, 8.5]


def test_bursts_raise_the_threshold():
    rng = np.random.default_rng(2)
    grids = [normal_grid(rng) + shift for shift in 0.1 * rng.normal(size=(5, 32)).repeat(4, axis=0)]
    shuffled = [grids[index] for index in rng.permutation(20)]
    assert (detector_of(grids).scale.local_threshold > detector_of(shuffled).scale.local_threshold).all()
