import pytest
from hypothesis import given
from hypothesis import strategies as st

from evergrow.research.bench.metrics import compute_metrics, mean_and_std

TOLERANCE = 1e-9


@st.composite
def accuracy_matrices(draw):
    task_count = draw(st.integers(2, 6))
    return [draw(st.lists(st.floats(0, 1), min_size=size, max_size=size)) for size in range(1, task_count + 1)]


def test_the_metrics_match_a_worked_example():
    matrix = [[0.8], [0.9, 0.7], [0.6, 0.8, 0.4]]
    assert compute_metrics(matrix, [10, 10, 20]) == pytest.approx(
        {
            "average_accuracy": 0.6,
            "forgetting": ((0.9 - 0.6) + (0.7 - 0.8)) / 2,
            "pooled_accuracy": (6 + 8 + 8) / 40,
            "average_incremental_accuracy": (0.8 + 0.8 + 0.6) / 3,
            "backward_transfer": ((0.6 - 0.8) + (0.8 - 0.7)) / 2,
        }
    )


def test_a_single_task_has_no_forgetting_or_backward_transfer():
    metrics = compute_metrics([[0.5]], [4])
    assert metrics["forgetting"] is None
    assert metrics["backward_transfer"] is None


def test_a_single_run_has_no_standard_deviation():
    metrics = compute_metrics([[0.5]], [4])
    mean, std = mean_and_std([metrics])
    assert mean == metrics
    assert std == dict.fromkeys(metrics)


def test_several_runs_have_the_sample_standard_deviation():
    mean, std = mean_and_std([compute_metrics([[0.5]], [4]), compute_metrics([[0.7]], [4])])
    assert mean["average_accuracy"] == pytest.approx(0.6)
    assert std["average_accuracy"] == pytest.approx(0.02**0.5)


@given(accuracy_matrices())
def test_the_metrics_are_consistent_for_any_matrix(matrix):
    metrics = compute_metrics(matrix, [7] * len(matrix))
    assert min(matrix[-1]) - TOLERANCE <= metrics["average_accuracy"] <= max(matrix[-1]) + TOLERANCE
    assert metrics["pooled_accuracy"] == pytest.approx(metrics["average_accuracy"])
    assert metrics["forgetting"] >= -metrics["backward_transfer"] - TOLERANCE


@given(accuracy_matrices())
def test_accuracies_that_never_change_show_no_forgetting(matrix):
    constant = [matrix[-1][: len(row)] for row in matrix]
    metrics = compute_metrics(constant, [7] * len(matrix))
    assert metrics["forgetting"] == 0
    assert metrics["backward_transfer"] == 0


def test_rows_are_compared_on_the_same_images():
    metrics = compute_metrics([[0.8], [0.5, 0.7]], [10, 10], interim_last_row=[0.8, 0.6])
    assert metrics["average_accuracy"] == 0.6
    assert metrics["forgetting"] == 0
    assert metrics["backward_transfer"] == 0
    assert metrics["average_incremental_accuracy"] == pytest.approx(0.75)
