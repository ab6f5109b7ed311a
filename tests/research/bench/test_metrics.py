import pytest
from hypothesis import given
from hypothesis import strategies as st

from evergrow.research.bench.metrics import mean_and_std, metrics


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


@given(
    st.integers(2, 6).flatmap(lambda tasks: st.tuples(*(st.tuples(*[st.floats(0, 1)] * (t + 1)) for t in range(tasks))))
)
def test_what_holds_for_any_matrix(matrix):
    found = metrics(matrix, [7] * len(matrix))
    assert min(matrix[-1]) - 1e-9 <= found["average_accuracy"] <= max(matrix[-1]) + 1e-9
    assert found["pooled_accuracy"] == pytest.approx(found["average_accuracy"])
    assert found["forgetting"] >= -found["backward_transfer"] - 1e-9
    steady = metrics([matrix[-1][: len(row)] for row in matrix], [7] * len(matrix))
    assert steady["forgetting"] == steady["backward_transfer"] == 0


def test_rows_are_compared_on_the_same_images():
    found = metrics([[0.8], [0.5, 0.7]], [10, 10], interim_last_row=[0.8, 0.6])
    assert (found["average_accuracy"], found["forgetting"], found["backward_transfer"]) == (0.6, 0, 0)
    assert found["average_incremental_accuracy"] == pytest.approx(0.75)
