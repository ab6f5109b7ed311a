"""Leave-one-out validation of a model's examples. `evergrow.heads.leave_one_out` does the arithmetic."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evergrow.heads.arrays import Indices
from evergrow.heads.leave_one_out import ExampleView, LeaveOneOutResult, check_examples
from evergrow.heads.scatter import ScatterHead
from evergrow.model.classes import ClassTable
from evergrow.model.examples import Examples
from evergrow.storage.example_chunks import PHOTO


@dataclass(frozen=True)
class LeaveOneOut:
    """Checks a model's examples with the head that the model predicts with.

    Attributes:
        members: The pairs (example row, subcluster index) of all examples that are in a subcluster, (pairs, 2).
    """

    head: ScatterHead
    examples: Examples
    classes: ClassTable
    members: Indices

    def check(self, rows: Indices, distrusted: Sequence[int] = ()) -> LeaveOneOutResult | None:
        """Check these rows of the example table, as `check_examples` describes."""
        return check_examples(self.head, example_view(self.examples, self.classes), self.members, rows, distrusted)

    def audited(self, rows: Indices) -> LeaveOneOutResult | None:
        """Check these rows, and take extra care over which labels are suspect.

        Wrong labels blur their classes, which makes correct labels look wrong too. So the suspects of a first check are
        removed from the head, and a second check decides which of the misclassified photos are suspect.
        """
        first = self.check(rows)
        if first is None or not first.is_suspect.any():
            return first
        second = self.check(rows, distrusted=first.rows[first.is_suspect].tolist())
        assert second is not None
        is_suspect = second.is_suspect & ~first.is_right

        # Two copies of a photo with different labels each speak against the other, which shows neither to be wrong.
        suspects = np.flatnonzero(is_suspect)
        example_classes = self.examples.class_indices(self.classes)
        duplicates = self.examples.near_duplicates(self.examples.sketches[first.rows[suspects]])
        for position, duplicate_rows in duplicates.items():
            suspect = suspects[position]
            if first.predicted[suspect] in example_classes[duplicate_rows]:
                is_suspect[suspect] = False
        return first._replace(is_suspect=is_suspect)


def example_view(examples: Examples, classes: ClassTable) -> ExampleView:
    """Present the example table in the form that the `heads` package works with."""
    return ExampleView(
        classes=examples.class_indices(classes),
        hashes=examples.keys[: len(examples), PHOTO],
        former_classes=examples.former_classes,
        embeddings=examples.embeddings,
        surplus_copies=examples.surplus_copies,
        in_capture_order=examples.in_capture_order,
        whole_photos=examples.whole_photos,
    )


def with_results_counted(classes: ClassTable, result: LeaveOneOutResult) -> ClassTable:
    """Add the result to each class's counts of checked and correct photos, and record its rival.

    A class's rival is the class that its photos are most often mistaken for.
    """
    checked = Counter(result.classes.tolist())
    correct = Counter(result.classes[result.is_right].tolist())
    rival_ids: dict[int, int] = {}
    for (true_class, predicted_class), _ in result.confusions():
        rival_ids.setdefault(true_class, classes.rows[predicted_class].id)

    changes = {}
    for index, checked_count in checked.items():
        row = classes.rows[index]
        changes[row.name] = {
            "checked": row.checked + checked_count,
            "right": row.right + correct[index],
            "rival": rival_ids.get(index),
        }
    return classes.with_changes(changes)
