"""A model's answers on the test images of its tasks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from evergrow.data.labelled import LabelledImages
from evergrow.encoders.passes import Passes
from evergrow.heads.arrays import Indices
from evergrow.model.loaded import LoadedModel
from evergrow.research.models import TrainedModel
from evergrow.results import Confusion


@dataclass(frozen=True)
class Answers:
    """Classes and tasks count from 0, in the order of learning."""

    model: LoadedModel
    rows: Indices
    """Each image has its task, its class, the predicted class, and any prompt that it drew on most."""

    @classmethod
    def of(cls, model: LoadedModel, tests: Sequence[LabelledImages], passes: Passes) -> Self:
        """`tests` has each task's images. No batch mixes two, as in the papers' code; only a leak can tell."""
        choosing = model.choosing_encoder() if isinstance(model, TrainedModel) else None
        rows = []
        for task, test in ((task, test) for task, test in enumerate(tests) if len(test)):
            features = passes.embeddings(choosing or model.encoder, test, f"Scoring task {task + 1}")
            features, choices = np.hsplit(features, [features.shape[1] - bool(choosing)])
            labels = np.array(model.classes.indices_of(test.classes))[test.labels]
            rows.append(
                np.column_stack([np.full(len(test), task), labels, model.scorer(features)[0].argmax(1), choices])
            )
        return cls(model, np.vstack(rows).astype(np.int64))

    def __add__(self, other: "Answers") -> "Answers":
        return Answers(self.model, np.vstack([self.rows, other.rows]))

    def accuracies(self, pooled: bool = False) -> list[float]:
        """Give the accuracy on each task, or only that on all images."""
        hits = self.rows[:, 1] == self.rows[:, 2]
        return [float(hits.mean())] if pooled else self._by_task(hits)

    def right_prompts(self) -> list[float] | None:
        """Give, for each task, the share of its images that drew most on a prompt of its own."""
        tasks, _, _, *choices = torch.from_numpy(self.rows).T
        if not choices:
            return None
        assert isinstance(self.model, TrainedModel)
        return self._by_task((self.model.learner.method.prompt_tasks(choices[0], tasks) == tasks).numpy())

    def confusions(self, most: int) -> list[Confusion]:
        names, pairs = self.model.classes.names, self.rows[:, 1:3].tolist()
        counts = Counter((names[label], names[predicted]) for label, predicted in pairs if label != predicted)
        return [Confusion(*pair, images) for pair, images in counts.most_common(most)]

    def _by_task(self, hits: NDArray[np.bool_]) -> list[float]:
        return (np.bincount(self.rows[:, 0], hits) / np.bincount(self.rows[:, 0])).tolist()
