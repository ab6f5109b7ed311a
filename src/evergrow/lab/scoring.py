"""A model's answers on the test images of its tasks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from evergrow.data.labelled import LabelledImages
from evergrow.model.model import Model
from evergrow.model.passes import Passes
from evergrow.results import Confusion


@dataclass(frozen=True)
class Answers:
    """Each tensor has an entry for each image. Classes and tasks count from 0, in the order of learning."""

    model: Model
    tasks: Tensor
    labels: Tensor
    predicted: Tensor
    choices: Tensor | None
    """An image drew most on this prompt."""

    @classmethod
    def of(cls, model: Model, tests: Sequence[LabelledImages], passes: Passes) -> Self:
        """`tests` has each task's images. No batch mixes two, as in the papers' code; only a leak can tell."""
        extractor, judge = model.extractor, model.predictor[1]
        tasks, labels, predicted, choices = [], [], [], []
        for task, test in enumerate(tests):
            if not len(test):
                continue
            with extractor.own_precision():
                features, chosen = passes.with_choices(model.learner.method, test, f"Scoring task {task + 1}")
                predicted.append(judge(extractor.send(features))[0].argmax(1).cpu())
            tasks.append(torch.full([len(test)], task))
            labels.append(torch.tensor([model.classes.indices[name] for name in test.classes])[test.labels])
            choices += [] if chosen is None else [chosen]
        return cls(
            model, torch.cat(tasks), torch.cat(labels), torch.cat(predicted), torch.cat(choices) if choices else None
        )

    def __add__(self, other: "Answers") -> "Answers":
        tasks, labels = torch.cat([self.tasks, other.tasks]), torch.cat([self.labels, other.labels])
        choices = None if self.choices is None or other.choices is None else torch.cat([self.choices, other.choices])
        return Answers(self.model, tasks, labels, torch.cat([self.predicted, other.predicted]), choices)

    def accuracies(self, pooled: bool = False) -> list[float]:
        """Give the accuracy on each task, or only that on all images."""
        hits = self.predicted == self.labels
        return [hits.double().mean().item()] if pooled else self._by_task(hits)

    def right_prompts(self) -> list[float] | None:
        """Give, for each task, the share of its images that drew most on a prompt of its own."""
        if self.choices is None:
            return None
        return self._by_task(self.model.learner.method.prompt_tasks(self.choices, self.tasks) == self.tasks)

    def confusions(self, most: int) -> list[Confusion]:
        names, pairs = self.model.classes.names, zip(self.labels.tolist(), self.predicted.tolist(), strict=True)
        counts = Counter((names[label], names[predicted]) for label, predicted in pairs if label != predicted)
        return [Confusion(*pair, images) for pair, images in counts.most_common(most)]

    def _by_task(self, hits: Tensor) -> list[float]:
        return (self.tasks.bincount(hits.double()) / self.tasks.bincount()).tolist()
