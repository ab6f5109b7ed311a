"""ConvPrompt (Roy et al., CVPR 2024): prefixes made by convolving shared embeddings with small per-task kernels."""

from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.backbone.vit import ViT
from evergrow.errors import SettingsError
from evergrow.language.similarity import generators_for, task_similarity
from evergrow.methods.base import Encoder, Method, NewTask, Notes, Training
from evergrow.settings import Settings
from evergrow.weights import orthogonal_rows, uniform

PUBLISHED_BLOCKS = 7


class ConvPromptSettings(Settings):
    per_task = frozenset({"drift_penalty", "norm_rate", "train_keys"})

    blocks: int | None = Field(None, ge=1)
    """How many blocks get a prefix, from the first. Unset: seven, or all of a backbone that has fewer."""
    length: int = Field(20, ge=1, le=256)
    """Prefix rows in each prompted block."""
    kernel_size: int = Field(17, ge=1, le=64)
    max_generators: int = Field(5, ge=1, le=100)
    """What the first task gets, and the most that a later one can."""
    similarity: Literal["images", "none"] = "images"
    """How a task is compared with the earlier ones. With `none`, every task gets `max_generators`."""
    drift_penalty: NonNegativeFloat = 0.01
    """The paper's λ: how firmly the shared weights are held to the previous task's."""
    norm_rate: NonNegativeFloat = 0.005
    """The share of the learning rate at which the backbone's LayerNorms move after the first task."""
    train_keys: bool = True
    """False keeps the keys where they start, as the authors' released code does."""


class Generators(nn.Module):
    """The generators that one task added."""

    def __init__(self, keys: Tensor, blocks: int, heads: int, size: int, rng: torch.Generator) -> None:
        super().__init__()
        self.kernels = uniform(len(keys), blocks, 2, heads, size, size, bound=1 / size, rng=rng)
        self.biases = uniform(len(keys), blocks, 2, heads, bound=1 / size, rng=rng)
        self.keys = nn.Parameter(keys)


class Projector(nn.Module):
    """Two linear layers that carry a class token to the keys' width. They start as PyTorch's do."""

    def __init__(self, width: int, rng: torch.Generator) -> None:
        super().__init__()
        hidden = width // 2
        self.weight1 = uniform(hidden, width, bound=width**-0.5, rng=rng)
        self.bias1 = uniform(hidden, bound=width**-0.5, rng=rng)
        self.weight2 = uniform(width // 4, hidden, bound=hidden**-0.5, rng=rng)
        self.bias2 = uniform(width // 4, bound=hidden**-0.5, rng=rng)

    def cast(self, dtype: torch.dtype) -> Encoder:
        weight1, bias1, weight2, bias2 = (parameter.to(dtype) for parameter in self.parameters())
        return lambda token: F.linear(F.linear(token.to(dtype), weight1, bias1).relu(), weight2, bias2).float()


class ConvPrompt(Method):
    settings_type = ConvPromptSettings
    class_means: Tensor
    """For the mode `images`: the unprompted mean feature of every class so far."""

    def __init__(self, settings: ConvPromptSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        self.settings = settings
        blocks = settings.blocks or min(PUBLISHED_BLOCKS, vit.depth)
        if blocks > vit.depth:
            raise SettingsError(f"blocks cannot be {blocks}: the backbone has only {vit.depth}.")
        margin = settings.kernel_size - 1
        rows, columns = settings.length + margin, vit.width // vit.heads + margin
        self.shared = uniform(blocks, 2, vit.heads, rows, columns, bound=1, rng=rng)
        self.projector = Projector(vit.width, rng)
        self.norms = nn.Parameter(vit.norms.clone())
        self.generators = nn.ModuleList()
        self.register_buffer("class_means", torch.empty(0, vit.width))

    def add_task(self, task: NewTask, rng: torch.Generator) -> Notes:
        count, similarity = self.settings.max_generators, None
        if self.settings.similarity == "images":
            means = task.class_means()
            if self.generators:
                similarity = task_similarity(means, self.class_means)
                count = generators_for(similarity, count)
            self.class_means = torch.cat([self.class_means, means])
        self._add_generators(count, rng)
        return {"generators": count, "similarity": similarity}

    def restore_task(self, classes: int, notes: Notes) -> None:
        count = notes.get("generators")
        if not isinstance(count, int) or not 1 <= count <= self.settings.max_generators:
            raise ValueError(f"a task has {count} generators")
        if self.settings.similarity == "images":
            self.class_means = F.pad(self.class_means, (0, 0, 0, classes))
        self._add_generators(count, torch.Generator())

    def start_training(self, settings: ConvPromptSettings) -> Training:
        held = [self.shared, *self.projector.parameters()]
        new = self._tasks()[-1]
        trained = [*held, new.kernels, new.biases, *([new.keys] if settings.train_keys else [])]
        if len(self.generators) == 1:
            return Training([([*trained, self.norms], 1)])
        before = [parameter.detach().clone() for parameter in held]

        def penalty() -> Tensor:
            drifts = [(now - then).abs().sum() for now, then in zip(held, before, strict=True)]
            return settings.drift_penalty * torch.stack(drifts).sum()

        return Training([(trained, 1), ([self.norms], settings.norm_rate)], penalty)

    def encoder(self, vit: ViT) -> Encoder:
        # Two convolutions, so that the frozen kernels cost no gradient.
        *earlier, latest = self._tasks()
        parts = [self._components(tasks).to(vit.dtype) for tasks in (earlier, [latest]) if tasks]
        components = torch.cat(parts, dim=1).flatten(2).unbind()  # for each block, (generators, prefix)
        keys = F.normalize(self._keys(), dim=1)
        project = self.projector.cast(vit.dtype)

        def encode(pixels: Tensor) -> Tensor:
            mixes: list[Tensor] = []

            def prefix(block: int, class_token: Tensor) -> Tensor | None:
                if block >= len(components):
                    return None
                query = F.normalize(project(class_token), dim=1)
                # A float32 matrix product would round differently with the batch's size; this sum does not.
                weights = (query[:, None] * keys).sum(2)  # (batch, generators); no softmax, as published
                mixes.append(weights.to(vit.dtype) @ components[block])
                mixed = mixes[-1] + mixes[-2] if block else mixes[-1]
                return mixed.unflatten(1, (2, vit.heads, self.settings.length, -1))

            return vit(pixels, prefixes=prefix, norms=self.norms)[:, 0]

        return encode

    def _components(self, tasks: list[Generators]) -> Tensor:
        """Every kernel over its embedding, in one convolution: (blocks, generators, 2, heads, rows, columns)."""
        kernels = torch.cat([task.kernels for task in tasks]).movedim(0, 3)  # (blocks, 2, heads, generators, k, k)
        biases = torch.cat([task.biases for task in tasks]).movedim(0, 3)
        planes = self.shared.flatten(0, 2)
        components = F.conv2d(planes, kernels.flatten(0, 3)[:, None], biases.flatten(), groups=len(planes))
        return components.unflatten(0, biases.shape).movedim(3, 1)

    def _add_generators(self, count: int, rng: torch.Generator) -> None:
        blocks, _, heads, _, _ = self.shared.shape
        keys = orthogonal_rows(count, self._keys(), rng)
        self.generators.append(Generators(keys, blocks, heads, self.settings.kernel_size, rng).to(self.shared.device))

    def _keys(self) -> Tensor:
        none = self.shared.new_empty(0, len(self.projector.bias2))
        return torch.cat([none, *(task.keys for task in self._tasks())])

    def _tasks(self) -> list[Generators]:
        return [task for task in self.generators if isinstance(task, Generators)]
