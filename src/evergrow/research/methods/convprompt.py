"""ConvPrompt: Roy et al., "Convolutional Prompting meets Language Models for Continual Learning", CVPR 2024.

ConvPrompt makes attention prefixes by convolving an embedding that all tasks share with small kernels that each task
adds. A set of kernels and its key are called a generator. The backbone runs once per image, with no query pass.

With D the backbone's width, H its number of heads, d = D / H, n the prefix length and k the kernel size:

    shared embedding S         (blocks, 2, H, n + k - 1, d + k - 1)   trained in every task
    projector                  D -> D / 2 -> D / 4                    trained in every task
    generator j: kernels G[j]  (blocks, 2, H, k, k)                   trained only in the task that added it
                 biases b[j]   (blocks, 2, H)
                 key[j]        (D / 4,)

The axis of size 2 separates attention keys from attention values. For block l, with c the class token that enters it:

    1. component   C[j, l] = correlate(S[l], G[j, l]) + b[j, l]       (2, H, n, d)
    2. weight      w[j] = cos(projector(c), key[j])                   no softmax, so it can be negative
    3. prompt      P[l] = Σ_j w[j] · C[j, l]
    4. prefix      P[0] in block 0, and P[l] + P[l - 1] in later blocks

`ConvPrompt.components` is step 1, and `ConvPrompt.forward` is steps 2 to 4. From the second task on, the loss adds

    λ · (‖S - S_before‖₁ + ‖projector - projector_before‖₁)

where "before" means the end of the previous task. The backbone's LayerNorms are tuned too. The number of generators
that a task adds depends on its similarity to the earlier tasks: see `evergrow.research.language.similarity`.

Details that the paper's supplement leaves open follow the authors' released code, with two exceptions:

- The released code convolves once per image. The components do not depend on the image, so we compute them once per
  training step, and only once for prediction. The result is the same.
- The released code never updates the generators' keys, because it creates them after its optimiser. We train them
  unless `train_keys` is false.
"""

from collections.abc import Sequence
from functools import cache
from typing import cast

import torch
from pydantic import Field, NonNegativeFloat, TypeAdapter
from torch import Tensor, nn
from torch.nn import functional as F

from evergrow.errors import SettingsError
from evergrow.recipes.components import Notes, PastTask
from evergrow.research.backbones.vit import ViT
from evergrow.research.heads.base import Readout
from evergrow.research.language.attributes import AttributesByClass
from evergrow.research.language.similarity import ClassSet, SimilaritySettings, compare
from evergrow.research.methods.base import ChoosingEncoder, Encoder, Method, NewTask, Step, Training
from evergrow.research.methods.correlation import correlate
from evergrow.research.methods.prompting import cosines, dominant_task, prompted_block_count
from evergrow.research.methods.weights import orthogonal_rows, truncated_normal, uniform

PUBLISHED_BLOCKS = 7
"""The number of blocks that get a prefix in the paper."""
INITIAL_STD = 0.02
"""The standard deviation of the initial weights of the projector and the readouts, as in a new ViT's linear layers."""


class ConvPromptSettings(SimilaritySettings):
    per_task = SimilaritySettings.per_task | {"drift_penalty", "norm_rate", "train_keys"}

    blocks: int | None = Field(None, ge=1)
    """How many of the first blocks get a prefix. The default is seven, or all blocks of a shallower backbone."""
    length: int = Field(20, ge=1, le=256)
    """The prefix length n: how many keys, and how many values, each prompted block gets."""
    kernel_size: int = Field(17, ge=1, le=64)
    """The side k of a generator's square kernels."""
    drift_penalty: NonNegativeFloat = 0.01
    """The paper's λ: the weight of the L1 penalty that keeps the shared weights close to the previous task's."""
    norm_rate: NonNegativeFloat = 0.005
    """The multiplier for the learning rate of the backbone's LayerNorms after the first task."""
    train_keys: bool = True
    """Whether to train the generators' keys. False keeps their initial values, as the authors' released code does."""


class Generators(nn.Module):
    """The generators that one task added. The first axis of each parameter is the generator."""

    def __init__(self, keys: Tensor, blocks: int, heads: int, kernel_size: int, rng: torch.Generator) -> None:
        super().__init__()
        count = len(keys)
        bound = 1 / kernel_size
        self.kernels = uniform(count, blocks, 2, heads, kernel_size, kernel_size, bound=bound, rng=rng)
        self.biases = uniform(count, blocks, 2, heads, bound=bound, rng=rng)
        self.keys = nn.Parameter(keys)


class Projector(nn.Module):
    """The two-layer network that maps class tokens, (batch, D), into the space of the keys, (batch, D / 4)."""

    def __init__(self, width: int, rng: torch.Generator) -> None:
        super().__init__()
        hidden_width = width // 2
        self.key_width = width // 4
        self.weight1 = truncated_normal(hidden_width, width, std=INITIAL_STD, rng=rng)
        self.bias1 = nn.Parameter(torch.zeros(hidden_width))
        self.weight2 = truncated_normal(self.key_width, hidden_width, std=INITIAL_STD, rng=rng)
        self.bias2 = nn.Parameter(torch.zeros(self.key_width))

    def forward(self, vit: ViT, class_token: Tensor) -> Tensor:
        hidden = F.relu(vit.product(class_token, self.weight1.T) + self.bias1)
        return vit.product(hidden, self.weight2.T) + self.bias2


class ConvPrompt(Method):
    """ConvPrompt's weights and forward pass. The module's docstring has the equations and the shapes."""

    settings_type = ConvPromptSettings
    selects_keys = False

    class_means: Tensor
    """The unprompted mean feature of every class so far, (classes, D). Empty unless tasks are compared by images."""

    def __init__(self, settings: ConvPromptSettings, vit: ViT, rng: torch.Generator) -> None:
        super().__init__(settings, vit, rng)
        self.settings = settings
        blocks = prompted_block_count("blocks", settings.blocks, PUBLISHED_BLOCKS, vit.depth)
        # The correlation has no padding, so it removes k - 1 rows and k - 1 columns.
        rows = settings.length + settings.kernel_size - 1
        columns = vit.width // vit.heads + settings.kernel_size - 1
        self.shared = uniform(blocks, 2, vit.heads, rows, columns, bound=1, rng=rng)
        self.projector = Projector(vit.width, rng)
        self.norms = nn.Parameter(vit.norms.clone())
        self.generators = nn.ModuleList()  # one `Generators` per task
        self.register_buffer("class_means", torch.empty(0, vit.width))

    # The forward pass

    def forward(
        self, vit: ViT, pixels: Tensor, components: Sequence[Tensor], keys: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Run the backbone with ConvPrompt's prefixes.

        Args:
            vit: The frozen backbone.
            pixels: Normalised images, (batch, 3, size, size).
            components: The result of `components()`.
            keys: The result of `generator_keys()`.

        Returns:
            The features, (batch, D), and for each prompted block the generators' weights w, (batch, generators).
        """
        weights_by_block: list[Tensor] = []
        prompts: list[Tensor] = []

        def prefix_for(block: int, class_token: Tensor) -> Tensor | None:
            if block >= len(components):
                return None
            weights = cosines(self.projector(vit, class_token), keys)  # step 2
            weights_by_block.append(weights)
            prompts.append(vit.product(weights, components[block]))  # step 3
            prefix = prompts[block]
            if block > 0:
                prefix = prefix + prompts[block - 1]  # step 4
            return prefix.unflatten(1, (2, vit.heads, self.settings.length, -1))

        tokens = vit(pixels, prefixes=prefix_for, norms=self.norms)
        return tokens[:, 0], weights_by_block

    def components(self, dtype: torch.dtype) -> list[Tensor]:
        """Convolve the shared embedding with every generator's kernels (step 1), multiplying in `dtype`.

        Returns:
            For each prompted block, the components C as float32 rows, (generators, 2 * H * n * d).
        """
        # A plane is the matrix of the shared embedding for one block, one of key and value, and one head.
        # Each task's kernels are rearranged to (planes, generators, k, k).
        kernels_by_task = [task.kernels.flatten(1, 3).transpose(0, 1) for task in self._generators_by_task()]
        *earlier_kernels, latest_kernels = kernels_by_task
        no_kernels = latest_kernels[:, :0].detach()  # torch.cat needs at least one tensor, also in the first task
        frozen_kernels = torch.cat([no_kernels, *earlier_kernels], dim=1)
        planes = self.shared.flatten(0, 2)
        outputs = correlate(planes, frozen_kernels, latest_kernels, dtype).flatten(2)  # (planes, generators, n * d)

        biases = torch.cat([task.biases for task in self._generators_by_task()])
        biases = biases.flatten(2)  # (generators, blocks, 2 * H)
        outputs = outputs.unflatten(0, biases.shape[1:])  # (blocks, 2 * H, generators, n * d)

        components = []
        for output, bias in zip(outputs.unbind(), biases.unbind(1), strict=True):
            by_generator = output.transpose(0, 1).to(bias.dtype, memory_format=torch.contiguous_format)
            components.append((by_generator + bias[..., None]).flatten(1))
        return components

    def generator_keys(self) -> Tensor:
        """Return the keys of all generators so far, (generators, D / 4)."""
        no_keys = self.shared.new_empty(0, self.projector.key_width)
        return torch.cat([no_keys, *(task.keys for task in self._generators_by_task())])

    def encoder(self, vit: ViT) -> Encoder:
        components = self.components(vit.dtype)
        keys = self.generator_keys()

        def encode(pixels: Tensor) -> Tensor:
            features, _ = self(vit, pixels, components, keys)
            return features

        return encode

    def choosing_encoder(self, vit: ViT) -> ChoosingEncoder:
        components = self.components(vit.dtype)
        keys = self.generator_keys()
        generator_counts = [len(task.keys) for task in self._generators_by_task()]

        def encode(pixels: Tensor) -> tuple[Tensor, Tensor]:
            features, weights = self(vit, pixels, components, keys)
            return features, dominant_task(weights, generator_counts)

        return encode

    # Training

    def start_training(self, vit: ViT, settings: ConvPromptSettings) -> Training:
        is_first_task = len(self.generators) == 1
        new_generators = self._generators_by_task()[-1]
        shared_weights = [self.shared, *self.projector.parameters()]
        weights_before = [weight.detach().clone() for weight in shared_weights]

        def drift_penalty() -> Tensor:
            if is_first_task:
                return self.shared.new_zeros(())
            pairs = zip(shared_weights, weights_before, strict=True)
            distances = [(weight - before).abs().sum() for weight, before in pairs]
            return settings.drift_penalty * torch.stack(distances).sum()

        def prepare() -> list[Tensor]:
            return [drift_penalty(), *self.components(vit.dtype)]

        def step(pixels: Tensor, penalty: Tensor, *components: Tensor) -> Step:
            features, _ = self(vit, pixels, components, self.generator_keys())
            return Step(features, loss=penalty, keys=new_generators.keys[None])

        trained = [*shared_weights, new_generators.kernels, new_generators.biases]
        if settings.train_keys:
            trained.append(new_generators.keys)
        norm_rate = 1 if is_first_task else settings.norm_rate
        return Training(groups=[(trained, 1), ([self.norms], norm_rate)], step=step, prepare=prepare)

    def new_readout(self, width: int, classes: int, rng: torch.Generator) -> nn.Module:
        """Create ConvPrompt's classifier for one task: a LayerNorm followed by a linear layer."""
        return Readout(truncated_normal(classes, width, std=INITIAL_STD, rng=rng), norm=True)

    # Adding tasks

    def add_task(self, task: NewTask, settings: ConvPromptSettings, rng: torch.Generator) -> Notes:
        """Compare the task with the earlier ones, and add fewer generators the more similar it is."""
        old_classes = self.known_classes(task.earlier)
        mode = settings.mode(old_classes.mode)
        attributes = settings.attributes_of(task.classes) if mode == "attributes" else None
        new_classes = ClassSet(task.classes, cache(task.class_means), attributes)

        generator_count = settings.max_generators
        similarity = None
        if task.earlier:
            comparison = compare(new_classes, old_classes, settings, task.progress)
            generator_count = comparison.generators
            similarity = comparison.similarity
        self.add_generators(generator_count, rng)

        # Keep what later tasks will be compared with.
        notes: Notes = {"generators": generator_count, "similarity": similarity, "compared_by": mode}
        if mode == "images":
            self.class_means = torch.cat([self.class_means, new_classes.means()])
        if attributes:
            # The attributes are stored as text, so later tasks need neither this task's file nor its text encoder.
            notes["attributes"] = attributes
        return notes

    def restore_task(self, task: PastTask) -> None:
        count = task.notes["generators"]
        if not isinstance(count, int) or not 1 <= count <= self.settings.max_generators:
            raise ValueError(f"a task has {count} generators")
        if task.notes["compared_by"] == "images":
            self.class_means = F.pad(self.class_means, (0, 0, 0, len(task.classes)))
        elif task.notes["compared_by"] == "attributes":
            TypeAdapter(AttributesByClass).validate_python(task.notes["attributes"])
        self._append_generators(torch.zeros(count, self.projector.key_width), torch.Generator())

    def add_generators(self, count: int, rng: torch.Generator) -> None:
        """Add one task's generators. Their keys start as random unit vectors, orthogonal to all earlier keys."""
        keys = orthogonal_rows(count, self.generator_keys(), rng)
        self._append_generators(keys, rng)

    def known_classes(self, tasks: Sequence[PastTask]) -> ClassSet:
        """Return what the model has stored about the classes of `tasks`, for comparison with a new task."""

        def stored_means() -> Tensor:
            if len(self.class_means) == 0:
                raise SettingsError("The model kept no class means to compare images with. Choose another mode.")
            return self.class_means

        names: list[str] = []
        attributes: AttributesByClass = {}
        for task in tasks:
            names.extend(task.classes)
            attributes.update(task.notes.get("attributes", {}))
        mode = tasks[0].notes["compared_by"] if tasks else None
        return ClassSet(names, stored_means, attributes, mode)

    def _append_generators(self, keys: Tensor, rng: torch.Generator) -> None:
        blocks, _, heads, _, _ = self.shared.shape
        generators = Generators(keys, blocks, heads, self.settings.kernel_size, rng)
        self.generators.append(generators.to(self.shared.device))

    def _generators_by_task(self) -> list[Generators]:
        return cast(list[Generators], list(self.generators))
