"""LGCL: Khan et al., "Introducing Language Guidance in Prompt-based Continual Learning", ICCV 2023.

LGCL adds two losses to another method. It has no parameters and stores nothing, so prediction does not need it.

A frozen text encoder embeds the sentence "A photo of a or b or c." for each task t, which gives T_t, and the sentence
"A photo of y." for each class y, which gives T_y. Each loss pulls a vector towards its own text and pushes it away from
a negative text:

    `LGCL.task_loss`, on each prompt key k:   1 - cos(k, T_t) + cos(k, T_negative)   for a random earlier task
    `LGCL.class_loss`, on each feature f:     1 - cos(f, T_y) + cos(f, T_negative)   for a random earlier class

Every image draws its own negatives, and both losses are means over the images. The task loss is summed over an image's
selected keys, of which L2P has several. The first task has no earlier texts. As in the released code, its task loss
keeps only the positive term and its class loss is switched off.

We go beyond the paper in these ways:

- With ConvPrompt and CODA-Prompt, the task loss is the mean over the keys that the current task added.
- A method without keys gets only the class loss, and gets it from the first task on. The negatives in the first task
  are that task's other classes.
- If the text vectors have a different width from the keys or features, a fixed orthogonal map converts them.
- A task's sentence that is too long for the text encoder is split into parts, whose embeddings are averaged.
- `shuffled_names` gives every class another class's name, as a control for the meaning of the text.
"""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import NonNegativeFloat
from torch import Tensor
from torch.nn import functional as F

from evergrow.encoders.names import plain_words
from evergrow.recipes.components import Guidance, GuidedTask
from evergrow.research.language.encoders import TextEncoder, load_text_encoder, require_text_encoder
from evergrow.utils.reporting import Progress, warn
from evergrow.utils.settings import ModelName, Settings


class LGCLSettings(Settings):
    per_task = frozenset({"task_weight", "class_weight", "first_task_loss", "text_encoder"})

    task_weight: NonNegativeFloat = 0.4
    """The weight of the task loss, which pulls the prompt keys towards the task's sentence."""
    class_weight: NonNegativeFloat = 0.6
    """The weight of the class loss, which pulls each feature towards its class's sentence."""
    first_task_loss: bool = True
    """Whether the task loss also acts in the first task, as in the released code."""
    shuffled_names: bool = False
    """Whether every class gets another class's name in the sentences, as a control experiment."""
    text_encoder: ModelName = "sentence-transformers/all-mpnet-base-v2"
    """The model that embeds the sentences, as a name on Hugging Face or a folder. The paper uses CLIP ViT-L/14."""

    def reads_names(self) -> bool:
        return True

    def check_sources(self, classes: Sequence[str], progress: Progress) -> None:
        require_text_encoder("text_encoder", self.text_encoder, progress)


class LGCL(Guidance):
    """LGCL's losses for one task. The module's docstring has the equations."""

    settings_type = LGCLSettings
    guides = True

    def __init__(self, settings: LGCLSettings, task: GuidedTask, progress: Progress) -> None:
        """Embed the sentences of all classes and tasks so far."""
        self.settings = settings
        self._selects_keys = task.method.selects_keys
        encoder = load_text_encoder(settings.text_encoder, progress)
        tasks = with_shuffled_names(task) if settings.shuffled_names else task.classes_by_task

        # Classes are numbered in order of first appearance. Some methods let a class appear again in a later task.
        *earlier_tasks, current_classes = tasks
        earlier_classes = list(dict.fromkeys(name for classes in earlier_tasks for name in classes))
        all_classes = list(dict.fromkeys([*earlier_classes, *current_classes]))
        self._class_of_label = torch.tensor([all_classes.index(name) for name in current_classes])

        # The negatives are the first `_negative_count` classes. Normally these are the earlier tasks' classes. If that
        # would leave a current class with no negative but itself, as in the first task, all classes are negatives.
        # In the first task, only a method without keys uses them.
        all_have_a_negative = all(set(earlier_classes) - {name} for name in current_classes)
        self._negative_count = len(earlier_classes) if all_have_a_negative else len(all_classes)

        class_sentences = [photo_sentence([plain_words(name)]) for name in all_classes]
        self._class_texts = TextVectors(encoder.embed(class_sentences))
        self._is_first_task = not earlier_tasks
        self._task_texts = None
        if task.method.keyed:
            task_vectors = [embed_task(encoder, [plain_words(name) for name in classes]) for classes in tasks]
            self._task_texts = TextVectors(torch.stack(task_vectors))

    def loss(self, features: Tensor, keys: Tensor | None, labels: Tensor, draws: Tensor) -> Tensor:
        """Return the weighted sum of the losses that apply to a batch.

        Args:
            features: The features that the head reads, (batch, width).
            keys: The prompt keys, (batch or 1, keys, key width), or None if the method has none.
            labels: Each image's class, counted within the current task, (batch,).
            draws: Two large random integers per image, (batch, 2), which pick its negative task and negative class.
        """
        task_draws, class_draws = draws.unbind(1)
        if keys is None:
            return self.settings.class_weight * self.class_loss(features, labels, class_draws)
        task_loss = self.settings.task_weight * self.task_loss(keys, task_draws)
        if self._is_first_task:
            return task_loss if self.settings.first_task_loss else torch.zeros_like(task_loss)
        return task_loss + self.settings.class_weight * self.class_loss(features, labels, class_draws)

    def task_loss(self, keys: Tensor, draws: Tensor) -> Tensor:
        """Return 1 - cos(k, T_t) + cos(k, T_negative), summed over an image's keys k and averaged over the images.

        `keys` has the shape (batch or 1, keys, key width). `draws`, (batch,), picks each image's negative task.
        """
        assert self._task_texts is not None, "a method with keys must be declared as keyed"
        texts = self._task_texts.matching(keys)  # (tasks, key width)
        positive = texts[-1]
        unit_keys = F.normalize(keys, dim=2)
        if self._is_first_task:
            cosine_gaps = -(unit_keys @ positive)
        else:
            earlier_task_count = len(texts) - 1
            negatives = texts[draws % earlier_task_count]  # (batch, key width)
            # For unit vectors, cos(k, negative) - cos(k, positive) = k · (negative - positive).
            cosine_gaps = (unit_keys * (negatives - positive)[:, None]).sum(2)
        mean_per_key = 1 + cosine_gaps.mean()
        return keys.shape[1] * mean_per_key if self._selects_keys else mean_per_key

    def class_loss(self, features: Tensor, labels: Tensor, draws: Tensor) -> Tensor:
        """Return the mean of 1 - cos(f, T_y) + cos(f, T_negative) over the features f, (batch, width).

        `labels`, (batch,), count within the current task. `draws`, (batch,), picks each image's negative class.
        """
        texts = self._class_texts.matching(features)  # (classes, width)
        self._class_of_label = self._class_of_label.to(features.device)  # only the first call copies
        true_classes = self._class_of_label[labels]
        positives = texts[true_classes]
        negatives = texts[self._negative_classes(true_classes, draws)]
        cosine_gaps = (F.normalize(features, dim=1) * (negatives - positives)).sum(1)
        return 1 + cosine_gaps.mean()

    def _negative_classes(self, true_classes: Tensor, draws: Tensor) -> Tensor:
        """Pick a negative class for each image. If its own class is among the negatives, skip over that one."""
        is_among_negatives = true_classes < self._negative_count
        candidate_counts = self._negative_count - is_among_negatives.long()
        negatives = draws % candidate_counts
        return negatives + (negatives >= true_classes)


class TextVectors:
    """Unit text embeddings, (texts, text width), converted once to each width and device that they are needed in."""

    def __init__(self, vectors: Tensor) -> None:
        self._vectors = vectors
        self._converted: dict[tuple[int, torch.device], Tensor] = {}

    def matching(self, other: Tensor) -> Tensor:
        """Return the embeddings with the width (the last axis) and the device of `other`."""
        width = other.shape[-1]
        if (width, other.device) not in self._converted:
            self._converted[width, other.device] = project_to_width(self._vectors, width).to(other.device)
        return self._converted[width, other.device]


def with_shuffled_names(task: GuidedTask) -> list[list[str]]:
    """Return each task's class names, after giving every class the name of another class.

    A benchmark shuffles all its classes, in a way that depends on the seed. Otherwise the later classes are not known,
    and a class must keep its new name in later tasks, so each task's new classes are shuffled among themselves.
    """
    groups = [task.planned_classes]
    if not task.planned_classes:
        groups = list(task.classes_by_task)
        warn(
            "shuffled_names can swap names only within a task here, so LGCL's task loss still sees the true names. "
            "`evergrow bench` shuffles the names of all tasks."
        )

    rng = np.random.default_rng(task.seed)
    new_names: dict[str, str] = {}
    for group in groups:
        names = sorted(set(group) - new_names.keys())
        rng.shuffle(names)
        # Each class takes the name of the next one in the random order, so no class keeps its own.
        new_names.update(zip(names, names[1:] + names[:1], strict=True))
    return [[new_names[name] for name in classes] for classes in task.classes_by_task]


def photo_sentence(names: Sequence[str]) -> str:
    """Return the paper's sentence for one or more classes, such as "A photo of cat or dog."."""
    return f"A photo of {' or '.join(names)}."


def embed_task(encoder: TextEncoder, names: Sequence[str]) -> Tensor:
    """Return T_t, the unit embedding of the sentence that names all of a task's classes, (text width,).

    If the sentence is too long for the encoder, the classes are split into the fewest equal groups whose sentences fit,
    and the embeddings of those sentences are averaged.
    """
    for group_count in range(1, len(names) + 1):
        groups = np.array_split(np.arange(len(names)), group_count)
        sentences = [photo_sentence([names[index] for index in group]) for group in groups]
        if all(encoder.fits(sentence) for sentence in sentences):
            break
    return F.normalize(encoder.embed(sentences).mean(0), dim=0)


def project_to_width(vectors: Tensor, width: int) -> Tensor:
    """Map unit vectors, (count, any width), to unit vectors of shape (count, width) with a fixed orthogonal map.

    Mapping to a larger width preserves every cosine.
    """
    source_width = vectors.shape[1]
    if source_width == width:
        return vectors
    rng = torch.Generator().manual_seed(0)
    gaussian = torch.randn(max(source_width, width), min(source_width, width), generator=rng)
    basis, triangle = torch.linalg.qr(gaussian)
    # QR leaves the sign of each column open. Fixing the signs gives the same map on every machine.
    basis = basis * triangle.diagonal().sign()
    projection = basis if source_width > width else basis.T
    return F.normalize(vectors @ projection, dim=1)
