"""Passes that give the features of all of a set of images. One that is killed goes on, and none is made twice."""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from evergrow.data.batches import refuse_unreadable
from evergrow.data.labelled import LabelledImages
from evergrow.errors import ImageError, TrainingError
from evergrow.heads.base import Sample
from evergrow.methods.base import Encoder, Method, query
from evergrow.progress import Progress
from evergrow.storage.manifest import digest
from evergrow.training.checkpoints import Checkpoint
from evergrow.training.vision import Vision
from evergrow.weights import serialised


@dataclass(frozen=True)
class Passes:
    """`checkpoint` must be for images of one source, since they are known by their rows in it."""

    vision: Vision
    progress: Progress
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    def frozen_means(self, data: LabelledImages, title: str) -> Tensor:
        """Each class's mean feature from the unprompted backbone."""
        features = self._features(partial(query, self.vision.vit), "frozen", data, title, batch_vote=False)
        return self.vision.send(Sample(features, torch.tensor(data.labels)).means())

    def sample(self, method: Method, data: LabelledImages, title: str) -> Sample:
        encode, weights = method.encoder(self.vision.vit), digest(serialised(method))
        return Sample(self._features(encode, weights, data, title, method.batch_vote), torch.tensor(data.labels))

    def with_choices(self, method: Method, data: LabelledImages, title: str) -> tuple[Tensor, Tensor | None]:
        """The features, and the prompt that each image drew on most, if the method has any to choose from."""
        if not (choosing := method.choosing_encoder(self.vision.vit)):
            return self.sample(method, data, title).features, None

        def encode(pixels: Tensor) -> Tensor:
            features, choices = choosing(pixels)
            return torch.column_stack([features, choices.float()])

        rows = self._features(encode, f"{digest(serialised(method))}, choosing", data, title, method.batch_vote)
        return rows[:, :-1], rows[:, -1].long()

    def _features(self, encode: Encoder, encoder: str, data: LabelledImages, title: str, batch_vote: bool) -> Tensor:
        """On the CPU, or an error that names every unreadable image. `encoder` tells `encode` from any other."""
        name = encoder, digest(data.rows.tobytes())
        errors: list[ImageError] = []
        parts = list(self.checkpoint.load(name).values())
        for batch, rows in self.vision.features(encode, data, self.progress, title, batch_vote, sum(map(len, parts))):
            errors += batch.errors.values()
            if not errors:
                parts.append(rows.cpu())
                self.checkpoint.keep(name, lambda: {"features": torch.cat(parts)})
        refuse_unreadable(errors)
        features = torch.cat(parts)
        if not features.isfinite().all():
            raise TrainingError(
                "The features are not finite, so nothing can be done with them. Try --precision float32."
            )
        return features
