"""Passes that give the features of all of a set of images. One that is killed goes on, and none is made twice."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from evergrow.data.images.batches import refuse_unreadable
from evergrow.data.labelled import LabelledImages
from evergrow.errors import ImageError, TrainingError
from evergrow.heads.base import LabelledFeatures
from evergrow.methods.base import Encoder, Method
from evergrow.storage.records import digest
from evergrow.training.checkpoints import Checkpoint
from evergrow.training.features import FeatureExtractor
from evergrow.utils.progress import Progress
from evergrow.utils.weights import serialised


@dataclass(frozen=True)
class Passes:
    """`checkpoint` knows a pass by the method's weights, and by the images' source and rows."""

    extractor: FeatureExtractor
    progress: Progress
    checkpoint: Checkpoint = field(default_factory=Checkpoint)

    def frozen_means(self, data: LabelledImages, title: str) -> Tensor:
        """Give each class's mean feature from the unprompted backbone."""
        features = self._features(self.extractor.backbone.features, "frozen", data, title, whole_batches=False)
        return self.extractor.send(LabelledFeatures(features, torch.tensor(data.labels)).means())

    def features(self, method: Method, data: LabelledImages, title: str) -> LabelledFeatures:
        encode, earlier = method.encoder(self.extractor.backbone), None
        if widening := method.widening(self.extractor.backbone):
            before, encode_added = widening
            kept = self.checkpoint.load(_pass_name(digest(serialised(before)), data)).get("features")
            if kept is not None and len(kept) == len(data):
                encode, earlier = encode_added, kept
        features = self._features(
            encode, digest(serialised(method)), data, title, method.needs_whole_batches(), earlier
        )
        return LabelledFeatures(features, torch.tensor(data.labels))

    def with_choices(self, method: Method, data: LabelledImages, title: str) -> tuple[Tensor, Tensor | None]:
        """Give the features, and the prompt that each image drew on most, if the method has any to choose from."""
        if not (choosing := method.choosing_encoder(self.extractor.backbone)):
            return self.features(method, data, title).features, None

        def encode(pixels: Tensor) -> Tensor:
            features, choices = choosing(pixels)
            return torch.column_stack([features, choices.float()])

        rows = self._features(
            encode, f"{digest(serialised(method))}, choosing", data, title, method.needs_whole_batches()
        )
        return rows[:, :-1], rows[:, -1].long()

    def total(self, method: Method, statistic: Encoder, data: LabelledImages, title: str) -> Tensor:
        """Add up, in float64 on the CPU, what `statistic` gives for each micro-batch. `title` also names the pass."""
        name = digest(serialised(method)), title, data.origin, digest(data.rows.tobytes())
        state = {"images": torch.tensor(0), "total": torch.tensor(0.0), **self.checkpoint.load(name)}
        for batch, parts in self.extractor.features(
            lambda pixels: statistic(pixels)[None], data, self.progress, title, start=int(state["images"])
        ):
            refuse_unreadable(batch.errors.values())
            state = {"images": state["images"] + len(batch), "total": state["total"] + parts.cpu().double().sum(0)}
            self.checkpoint.keep(name, state.copy)
        return state["total"]

    def _features(
        self,
        encode: Encoder,
        encoder: str,
        data: LabelledImages,
        title: str,
        whole_batches: bool,
        earlier: Tensor | None = None,
    ) -> Tensor:
        """Give the features on the CPU, or raise an error that names every unreadable image.

        `encoder` tells `encode` from any other. `earlier` has each feature's first part, where `encode` gives the rest.
        """
        name = _pass_name(encoder, data)
        errors: list[ImageError] = []
        parts = list(self.checkpoint.load(name).values())
        for batch, rows in self.extractor.features(
            encode, data, self.progress, title, whole_batches, sum(map(len, parts))
        ):
            errors += batch.errors.values()
            if not errors:
                parts.append(rows.cpu() if earlier is None else torch.cat([earlier[batch.indices], rows.cpu()], dim=1))
                self.checkpoint.keep(name, lambda: {"features": torch.cat(parts)})
        refuse_unreadable(errors)
        features = torch.cat(parts)
        if not features.isfinite().all():
            raise TrainingError(
                "The features are not finite, so nothing can be done with them. Try --precision float32."
            )
        return features


def _pass_name(encoder: str, data: LabelledImages) -> tuple[str, str, str]:
    return encoder, data.origin, digest(data.rows.tobytes())
