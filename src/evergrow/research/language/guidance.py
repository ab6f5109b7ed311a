"""Guidance: losses on top of a method. It has no parameter and no state, so prediction never needs it."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.names import plain_words
from evergrow.recipes.registry import Guidance
from evergrow.research.language.encoders import TextEncoder, load_text_encoder, require_text_encoder
from evergrow.utils.progress import Progress
from evergrow.utils.settings import ModelName, Settings


class LGCLSettings(Settings):
    per_task = frozenset({"task_weight", "class_weight", "text_encoder"})

    task_weight: NonNegativeFloat = 0.4
    """This weighs the loss that draws the keys to the task's sentence."""
    class_weight: NonNegativeFloat = 0.6
    """This weighs the loss that draws a feature to its class's sentence."""
    text_encoder: ModelName = "sentence-transformers/all-mpnet-base-v2"

    def reads_names(self) -> bool:
        return True

    def check_sources(self, classes: Sequence[str], progress: Progress) -> None:
        require_text_encoder("text_encoder", self.text_encoder, progress)


class LGCL(Guidance):
    """Khan et al., ICCV 2023: keys and features go toward their own text, and away from an earlier task's.

    A method without keys gets the loss on the features alone, and from the first task on.
    """

    settings_type = LGCLSettings
    guides = True

    def __init__(
        self, settings: LGCLSettings, tasks: Sequence[Sequence[str]], progress: Progress, keyed: bool = True
    ) -> None:
        encoder, self.settings = load_text_encoder(settings.text_encoder, progress), settings
        earlier = dict.fromkeys(name for task in tasks[:-1] for name in task)
        names = list(earlier | dict.fromkeys(tasks[-1]))
        self._negatives = len(earlier) if all(earlier.keys() - {name} for name in tasks[-1]) else len(names)
        """So many classes, from the first, are negatives: the earlier tasks', or all where those leave a class none."""
        indices = torch.tensor([names.index(name) for name in tasks[-1]])
        classes_text = encoder.embed([sentence([plain_words(name)]) for name in names])
        tasks_text = [task_vector(encoder, list(map(plain_words, task))) for task in tasks if keyed]
        self._tasks = cache(lambda width, device: projected(torch.stack(tasks_text), width).to(device))
        self._classes = cache(lambda width, device: (projected(classes_text, width).to(device), indices.to(device)))

    def loss(self, features: Tensor, keys: Tensor | None, labels: Tensor, draws: Tensor) -> Tensor:
        """Each loss is 1 - cos(x, own) + cos(x, negative)."""
        if keys is None:
            return self._class_loss(features, labels, draws[:, 1])
        tasks = self._tasks(keys.shape[2], keys.device)
        keys = F.normalize(keys, dim=2)
        if len(tasks) == 1:  # there is no negative yet
            return self.settings.task_weight * (1 - keys @ tasks[0]).mean()
        other_task = tasks[draws[:, 0] % (len(tasks) - 1)]
        task_loss = 1 + (keys * (other_task - tasks[-1])[:, None]).sum(2).mean()
        return self.settings.task_weight * task_loss + self._class_loss(features, labels, draws[:, 1])

    def _class_loss(self, features: Tensor, labels: Tensor, draws: Tensor) -> Tensor:
        vectors, indices = self._classes(features.shape[1], features.device)
        own = indices[labels]
        negative = draws % (self._negatives - (own < self._negatives).long())
        negative += negative >= own  # a class that has come again is not its own negative
        gap = vectors[negative] - vectors[own]
        return self.settings.class_weight * (1 + (F.normalize(features, dim=1) * gap).sum(1).mean())


def sentence(names: Sequence[str]) -> str:
    return f"A photo of {' or '.join(names)}."


def task_vector(encoder: TextEncoder, names: Sequence[str]) -> Tensor:
    """A sentence too long for the encoder is split into the fewest equal parts that fit, and these are averaged."""
    for count in range(1, len(names) + 1):
        parts = [sentence(names[part[0] : part[-1] + 1]) for part in np.array_split(np.arange(len(names)), count)]
        if all(map(encoder.fits, parts)):
            break
    return F.normalize(encoder.embed(parts).mean(0), dim=0)


def projected(vectors: Tensor, width: int) -> Tensor:
    """Give unit vectors in another width, by one fixed orthogonal map. Into a greater width it keeps every cosine."""
    own = vectors.shape[1]
    if own == width:
        return vectors
    gaussian = torch.randn(max(own, width), min(own, width), generator=torch.Generator().manual_seed(0))
    basis, triangle = torch.linalg.qr(gaussian)
    basis = basis * triangle.diagonal().sign()  # the signs that QR leaves open, so that every machine gets one map
    return F.normalize(vectors @ (basis if own > width else basis.T), dim=1)
