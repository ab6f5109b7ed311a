"""ConvPrompt (Roy et al., CVPR 2024): prefixes made by convolving shared embeddings with small per-task kernels."""

from collections.abc import Sequence
from functools import cache

import torch
from pydantic import Field, NonNegativeFloat, TypeAdapter
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.errors import SettingsError
from evergrow.recipes.registry import Notes, PastTask
from evergrow.research.backbones.vit import ViT
from evergrow.research.heads.base import Readout
from evergrow.research.language.attributes import Phrases
from evergrow.research.language.similarity import Classes, SimilaritySettings, compare
from evergrow.research.methods.base import ChoosingEncoder, Encoder, Method, NewTask, Step, Training
from evergrow.research.methods.correlation import correlate
from evergrow.research.methods.prompting import block_count, cosines, heaviest_task
from evergrow.research.methods.weights import orthogonal_rows, truncated_normal, uniform


class ConvPromptSettings(SimilaritySettings):
    per_task = SimilaritySettings.per_task | {"drift_penalty", "norm_rate", "train_keys"}

    blocks: int | None = Field(None, ge=1)
    """So many blocks get a prefix, from the first. If this is unset, seven do, or all of a backbone that has fewer."""
    length: int = Field(20, ge=1, le=256)
    """Each prompted block gets so many prefix rows."""
    kernel_size: int = Field(17, ge=1, le=64)
    drift_penalty: NonNegativeFloat = 0.01
    """This is the paper's λ: how firmly the shared weights are held to the previous task's."""
    norm_rate: NonNegativeFloat = 0.005
    """This is the share of the learning rate at which the backbone's LayerNorms move after the first task."""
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
    """Two linear layers that carry a class token to the keys' width. They start as a new ViT's layers do."""

    def __init__(self, width: int, rng: torch.Generator) -> None:
        super().__init__()
        hidden, out = width // 2, width // 4
        self.weight1 = truncated_normal(hidden, width, std=0.02, rng=rng)
        self.bias1 = nn.Parameter(torch.zeros(hidden))
        self.weight2 = truncated_normal(out, hidden, std=0.02, rng=rng)
        self.bias2 = nn.Parameter(torch.zeros(out))

    def forward(self, vit: ViT, token: Tensor) -> Tensor:
        return vit.product((vit.product(token, self.weight1.T) + self.bias1).relu(), self.weight2.T) + self.bias2


class ConvPrompt(Method):
    settings_type = ConvPromptSettings
    class_means: Tensor
    """In the mode `images`, these are the unprompted mean features of all classes so far."""

    def __init__(self, settings: ConvPromptSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        self.settings = settings
        blocks = block_count("blocks", settings.blocks, 7, vit.depth)
        margin = settings.kernel_size - 1
        rows, columns = settings.length + margin, vit.width // vit.heads + margin
        self.shared = uniform(blocks, 2, vit.heads, rows, columns, bound=1, rng=rng)
        self.projector = Projector(vit.width, rng)
        self.norms = nn.Parameter(vit.norms.clone())
        self.generators = nn.ModuleList()
        self.register_buffer("class_means", torch.empty(0, vit.width))

    def add_task(self, task: NewTask, settings: ConvPromptSettings, rng: torch.Generator) -> Notes:
        old = self.known_classes(task.earlier)
        mode = settings.mode(old.mode)
        attributes = settings.attributes_of(task.classes) if mode == "attributes" else None
        new = Classes(task.classes, cache(task.class_means), attributes)
        notes: Notes = {"generators": settings.max_generators, "similarity": None, "compared_by": mode}
        if task.earlier:
            comparison = compare(new, old, settings, task.progress)
            notes |= {"generators": comparison.generators, "similarity": comparison.similarity}
        if mode == "images":
            self.class_means = torch.cat([self.class_means, new.means()])
        if attributes:
            notes["attributes"] = attributes  # as text, so that later tasks need neither this file nor this encoder
        self._add_generators(orthogonal_rows(notes["generators"], self._keys(), rng), rng)
        return notes

    def restore_task(self, task: PastTask) -> None:
        count = task.notes["generators"]
        if not isinstance(count, int) or not 1 <= count <= self.settings.max_generators:
            raise ValueError(f"a task has {count} generators")
        if task.notes["compared_by"] == "images":
            self.class_means = F.pad(self.class_means, (0, 0, 0, len(task.classes)))
        elif task.notes["compared_by"] == "attributes":
            TypeAdapter(Phrases).validate_python(task.notes["attributes"])
        self._add_generators(torch.zeros(count, len(self.projector.bias2)), torch.Generator())

    def known_classes(self, tasks: Sequence[PastTask]) -> Classes:
        """Give what the method keeps of `tasks` to compare a new one with."""

        def means() -> Tensor:
            if not len(self.class_means):
                raise SettingsError("The model kept no class means to compare images with. Choose another mode.")
            return self.class_means

        names = [name for task in tasks for name in task.classes]
        attributes = {name: phrases for task in tasks for name, phrases in task.notes.get("attributes", {}).items()}
        return Classes(names, means, attributes, tasks[0].notes["compared_by"] if tasks else None)

    def new_readout(self, width: int, classes: int, rng: torch.Generator) -> nn.Module:
        return Readout(truncated_normal(classes, width, std=0.02, rng=rng), norm=True)

    def start_training(self, vit: ViT, settings: ConvPromptSettings) -> Training:
        held = [self.shared, *self.projector.parameters()]
        *earlier, new = self._tasks()
        before = [parameter.detach().clone() for parameter in held]

        def penalty() -> Tensor:
            drifts = [(now - then).abs().sum() for now, then in zip(held, before, strict=True)]
            return settings.drift_penalty * torch.stack(drifts).sum()

        def prepare() -> list[Tensor]:
            return [penalty() if earlier else self.shared.new_zeros(()), *self._components(vit.dtype)]

        def step(pixels: Tensor, penalty: Tensor, *components: Tensor) -> Step:
            return Step(self._pass(vit, components, self._keys(), pixels)[0], penalty, new.keys[None])

        trained = [*held, new.kernels, new.biases, *([new.keys] if settings.train_keys else [])]
        return Training([(trained, 1), ([self.norms], settings.norm_rate if earlier else 1)], step, prepare)

    def encoder(self, vit: ViT) -> Encoder:
        components, keys = self._components(vit.dtype), self._keys()
        return lambda pixels: self._pass(vit, components, keys, pixels)[0]

    def choosing_encoder(self, vit: ViT) -> ChoosingEncoder:
        components, keys = self._components(vit.dtype), self._keys()

        def encode(pixels: Tensor) -> tuple[Tensor, Tensor]:
            features, weights = self._pass(vit, components, keys, pixels)
            return features, heaviest_task(weights, [len(task.keys) for task in self._tasks()])

        return encode

    def _pass(
        self, vit: ViT, components: Sequence[Tensor], keys: Tensor, pixels: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Give the features, and the generators' weights in each block, (batch, generators)."""
        weights: list[Tensor] = []
        mixes: list[Tensor] = []

        def prefix(block: int, class_token: Tensor) -> Tensor | None:
            if block >= len(components):
                return None
            weights.append(cosines(self.projector(vit, class_token), keys))  # no softmax, as published
            mixes.append(vit.product(weights[-1], components[block]))
            mixed = mixes[-1] + mixes[-2] if block else mixes[-1]
            return mixed.unflatten(1, (2, vit.heads, self.settings.length, -1))

        return vit(pixels, prefixes=prefix, norms=self.norms)[:, 0], weights

    def _components(self, dtype: torch.dtype) -> list[Tensor]:
        """Run every kernel over its embedding. Each block gets (generators, 2 * heads * rows * columns)."""
        *earlier, latest = (task.kernels.flatten(1, 3).transpose(0, 1) for task in self._tasks())  # a row a plane
        frozen = torch.cat([latest[:, :0].detach(), *earlier], dim=1)
        planes = correlate(self.shared.flatten(0, 2), frozen, latest, dtype).flatten(2)
        biases = torch.cat([task.biases for task in self._tasks()]).flatten(2)  # (generators, blocks, 2 * heads)
        return [
            (part.transpose(0, 1).to(bias.dtype, memory_format=torch.contiguous_format) + bias[..., None]).flatten(1)
            for part, bias in zip(planes.unflatten(0, biases.shape[1:]).unbind(), biases.unbind(1), strict=True)
        ]

    def _add_generators(self, keys: Tensor, rng: torch.Generator) -> None:
        blocks, _, heads, _, _ = self.shared.shape
        self.generators.append(Generators(keys, blocks, heads, self.settings.kernel_size, rng).to(self.shared.device))

    def _keys(self) -> Tensor:
        none = self.shared.new_empty(0, len(self.projector.bias2))
        return torch.cat([none, *(task.keys for task in self._tasks())])

    def _tasks(self) -> list[Generators]:
        return [task for task in self.generators if isinstance(task, Generators)]
