"""The head of `default` and `fast`: discriminant analysis with class names as a prior, and classes by name alone.

Classes with photos compete by those and by their names. Classes with a name alone compete by their texts. The texts,
the one scale that both kinds share, then divide the probability between the two groups. Without a text tower there are
only photos. The constants were chosen on validation images of the data sets in docs/accuracy.md.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from evergrow.heads.base import TextHead, Texts, frozen_parameter
from evergrow.heads.discriminant import Comparison
from evergrow.heads.name_prior import NamePrior
from evergrow.heads.scatter import ScatterHead, ScatterJudge
from evergrow.utils.settings import Settings

IMAGES_A_DIRECTION, WITHOUT_TEXTS = 1 / 12, 1
"""The covariance is half trusted at so many images a direction. Other backbones than SigLIP gain from more caution."""
USUAL_SCALE, SPACED_CLASSES = 25, 256
GROUP_SHARPNESS, LEAD, STRANGENESS_COST = 0.45, 2, 1.6
"""Between the groups, a text's logit counts at this share. A class with photos leads by so much on its usual photo,
and loses so much for each unit of a photo's strangeness."""
LEAST_COSINE, ABOVE_KNOWN, NOVELTY_SHARPNESS = 0.06, 0.01, 50
"""A photo is of a class known by name if its cosine is at least this, and this much above that of the known photos."""


class LanguageSettings(Settings):
    cosine_scale: PositiveFloat = USUAL_SCALE
    """The logits of classes with photos grow with this. Without classes by name alone, it never moves the label."""


class LanguageHead(ScatterHead, TextHead):
    settings_type = LanguageSettings
    text_scale: Tensor
    images_a_direction: Tensor

    def __init__(self, settings: LanguageSettings, width: int) -> None:
        super().__init__(settings, width)
        self.scale = settings.cosine_scale
        self.texts = frozen_parameter(torch.empty(0, 0))
        """Each class has a unit vector, or zeros. The start of a feature, as wide as they are, shares their space."""
        self.blank = frozen_parameter(torch.empty(0))
        """This is the text of a blank frame, which is no class's photo."""
        self.register_buffer("text_scale", torch.zeros(1))
        self.register_buffer("images_a_direction", torch.full([1], float(WITHOUT_TEXTS)))

    def set_texts(self, class_indices: Sequence[int], texts: Texts) -> None:
        self._pad(max(0, max(class_indices) + 1 - len(self.means)))
        self.texts = frozen_parameter(F.pad(self.texts, (0, texts.classes.shape[1] - self.texts.shape[1])))
        self.texts[list(class_indices)] = texts.classes
        self.text_scale.fill_(texts.scale)
        self.images_a_direction.fill_(IMAGES_A_DIRECTION)
        if texts.blank is not None:
            self.blank = frozen_parameter(texts.blank.clone())

    def has_texts(self) -> bool:
        return bool(self.texts.shape[1])

    def keep(self, class_indices: Sequence[int]) -> None:
        super().keep(class_indices)
        self.texts = frozen_parameter(self.texts[list(class_indices)])

    def judge(self) -> ScatterJudge:
        return _Judge(self)

    def text_means(self, class_indices: list[int]) -> Tensor:
        """Give these classes' means in the texts' space, as if every feature there had been of unit length."""
        width, counts = self.texts.shape[1], self.counts[class_indices].cpu()
        means, diagonal = self.means[class_indices, :width], (torch.arange(width) + 1).cumsum(0) - 1
        variance = float(self.scatter.cpu()[diagonal].sum()) / max(1, int(self.freedom))
        squared = float(means.square().sum(1).mean()) + variance * float((1 - 1 / counts).mean())
        return means / max(1e-12, squared) ** 0.5

    def _pad(self, classes: int) -> None:
        super()._pad(classes)
        self.texts = frozen_parameter(torch.cat([self.texts, self.texts.new_zeros(classes, self.texts.shape[1])]))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        """Only the saved state says how wide the texts are. One that names no caution has SigLIP's."""
        state.setdefault(f"{prefix}images_a_direction", torch.full([1], IMAGES_A_DIRECTION))
        self.texts = frozen_parameter(torch.empty(len(self.texts), state[f"{prefix}texts"].shape[-1]))
        self.blank = frozen_parameter(torch.empty_like(state[f"{prefix}blank"]))
        super()._load_from_state_dict(state, prefix, *others)


class _Judge:
    """The head's work that depends on no image."""

    def __init__(self, head: LanguageHead) -> None:
        counts = head.counts.tolist()
        filled, named = ([index for index, count in enumerate(counts) if bool(count) == side] for side in (True, False))
        self._places = torch.tensor(filled + named).argsort().to(head.means.device)
        """Each class has this place once those with photos are put first."""
        self._width, self._text_scale = head.texts.shape[1], float(head.text_scale)
        self._texts, self._names, self._blank = head.texts[filled], head.texts[named], head.blank.data
        self._least_cosines = self._names.new_full([len(named)], LEAST_COSINE)
        self._space = space = head.discriminant(float(head.images_a_direction)) if filled else None
        if not space:
            return
        means = head.text_means(filled)
        self._prior = NamePrior(means, self._texts, space.counts) if self._width else None
        self._agreement = self._prior.agreement if self._prior else 0
        self._scale = head.scale / USUAL_SCALE
        # A cosine says more where classes lie close and their means are sure, and less where names say the same.
        sureness = math.exp(0.3 - 0.6 * self._agreement - float((1 / space.counts).mean()))
        sharpness = USUAL_SCALE * sureness / space.spacing(SPACED_CLASSES) ** 2
        # A photo has a lower cosine to a mean of few photos, so such a class is judged by a lower standard.
        relative = space.own_cosines / space.own_cosines.mean()
        self._weights, self._bias = sharpness * relative, -sharpness * relative * space.own_cosines
        if named:
            sharpness = GROUP_SHARPNESS * self._text_scale
            behind = (sharpness * means @ self._names.T).logsumexp(1) - sharpness * (means * self._texts).sum(1)
            self._lifts = (behind + LEAD).clamp(min=0.5)
            self._least_cosines = (means.mean(0) @ self._names.T + ABOVE_KNOWN).clamp(min=LEAST_COSINE)

    def __call__(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self._judged(features, self._space.compare(features) if self._space else None)

    def left_out(self, features: Tensor, classes: Tensor) -> Tensor:
        assert self._space
        return self._judged(features, self._space.compare_left_out(features, self._places[classes]))[0]

    def _judged(self, features: Tensor, comparison: Comparison | None) -> tuple[Tensor, Tensor]:
        images = F.normalize(features[:, : self._width], dim=1) if self._width else features
        if not (self._space and comparison):
            return self._by_name(images)
        logits, strangeness = self._weights * comparison.cosines + self._bias, self._space.strangeness(comparison)
        if self._prior:
            logits, strangeness = logits + self._prior.logits(images), strangeness + self._prior.strangeness(images)
        logits, novelty = self._scale * logits, self._space.novelty(strangeness, self._agreement)
        if not len(self._names):
            return logits, novelty

        named_logits, named_novelty = self._by_name(images)
        with_photos = GROUP_SHARPNESS * self._text_scale * images @ self._texts.T + self._lifts
        # A photo that does not fit the names either is a stranger, and is no likelier for that to be of a named class.
        fits_names = (2 - 2 * named_novelty).clamp(max=1)
        with_photos = with_photos - STRANGENESS_COST * fits_names[:, None] * strangeness
        odds = (GROUP_SHARPNESS * named_logits).logsumexp(1) - with_photos.logsumexp(1)
        groups = torch.stack([torch.zeros_like(odds), odds], dim=1).log_softmax(1)
        joined = torch.cat([logits.log_softmax(1) + groups[:, :1], named_logits.log_softmax(1) + groups[:, 1:]], dim=1)
        return joined[:, self._places], torch.lerp(novelty, named_novelty, odds.sigmoid())

    def _by_name(self, images: Tensor) -> tuple[Tensor, Tensor]:
        cosines = images @ self._names.T
        least = torch.maximum(self._least_cosines, images @ self._blank[:, None])
        return self._text_scale * cosines, (NOVELTY_SHARPNESS * (least - cosines).amin(1)).sigmoid()
