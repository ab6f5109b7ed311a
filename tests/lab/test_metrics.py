import pytest

from evergrow.lab.metrics import mean_and_std, metrics


def test_a_case_worked_by_hand():
    assert metrics([[0.8], [0.9, 0.7], [0.6, 0.8, 0.4]], [10, 10, 20]) == pytest.approx(
        {
            "average_accuracy": 0.6,
            "forgetting": ((0.9 - 0.6) + (0.7 - 0.8)) / 2,
            "pooled_accuracy": (6 + 8 + 8) / 40,
            "average_incremental_accuracy": (0.8 + 0.8 + 0.6) / 3,
            "backward_transfer": ((0.6 - 0.8) + (0.8 - 0.7)) / 2,
        }
    )


def test_what_is_undefined_is_none():
    one, other = metrics([[0.5]], [4]), metrics([[0.7]], [4])
    assert (one["forgetting"], one["backward_transfer"]) == (None, None)
    assert mean_and_std([one]) == (one, dict.fromkeys(one))
    mean, std = mean_and_std([one, other])
    assert (mean["average_accuracy"], std["average_accuracy"]) == pytest.approx((0.6, 0.02**0.5))
