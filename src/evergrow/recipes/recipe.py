"""A recipe: the settings of a model's backbone, method, guidance, head and training.

To a user, a recipe is one flat table of keys, as in a TOML file or in the arguments of `Classifier`. `Recipe` splits
that table into five typed groups. Which keys exist depends on the method, guidance and head that the table names.
"""

import difflib
import logging
import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Self

from evergrow.data.class_names import require_distinct
from evergrow.data.labelled import LabelledImages
from evergrow.encoders.embeddings import EmbeddingOptions
from evergrow.errors import DataError, NeedsPhotosError, SettingsError, as_option, first_few
from evergrow.heads.base import HeadTraits, StatisticsHead
from evergrow.heads.scatter import ScatterHead
from evergrow.recipes.components import GUIDANCE, HEADS, METHODS, PARTS, Guidance, GuidedTask, MethodTraits
from evergrow.recipes.core_methods import PlainSettings
from evergrow.recipes.settings import ModelSettings, TrainingBudget, TrainingSettings
from evergrow.results import NONE_OF_THESE
from evergrow.utils.files import path_from
from evergrow.utils.reporting import Progress
from evergrow.utils.settings import Settings, normalised_keys, read_toml

log = logging.getLogger(__name__)

PACKAGED = {file.name.removesuffix(".toml"): file for file in files(__package__).joinpath("packaged").iterdir()}
"""The files of the recipes that come with evergrow, by name."""

VIT_REPLACEMENTS = {"default": "classic", "tuned": "classic", "fast": "classic-fast"}
"""SigLIP cannot be prompted. If the user picks a method that needs a ViT, these recipes replace the SigLIP ones."""

MAX_CLASSES = 10_000

RecipeSource = str | os.PathLike[str]
"""The name of a packaged recipe, or the path of a TOML file."""


@dataclass(frozen=True)
class Recipe:
    """An immutable, validated set of settings. Methods that make one raise SettingsError if it would be invalid.

    Attributes:
        name: The name of the packaged recipe or of the file that the settings started from.
        model: The general settings. They include the names of the method, the guidance and the head.
        method, guidance, head: The settings of those three parts.
        training: The settings of the training loop.
    """

    name: str
    model: ModelSettings
    method: Settings
    guidance: Settings
    head: Settings
    training: TrainingSettings

    # Making recipes

    @classmethod
    def open(cls, source: RecipeSource) -> Self:
        name, values = _read_source(source)
        try:
            return cls._build(name, values)
        except SettingsError as error:
            raise SettingsError(f"In the recipe {name}: {error}") from None

    @classmethod
    def for_new_model(cls, source: RecipeSource, settings: Mapping[str, Any]) -> Self:
        """Open a recipe and apply the user's settings. If their method needs a ViT, start from a recipe with one."""
        recipe = cls.open(source)
        method = str(normalised_keys(settings.items()).get("method", recipe.model.method)).lower()
        if recipe.name in VIT_REPLACEMENTS and method in METHODS and METHODS[method].needs_vit():
            recipe = cls.open(VIT_REPLACEMENTS[recipe.name])
            log.info("That method needs a ViT, so the model starts from the recipe %s.", recipe.name)
        return recipe.with_settings(settings)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Rebuild a recipe from the result of `to_dict`."""
        values = dict(stored)
        name = str(values.pop("name", ""))
        return cls._build(name, values)

    def to_dict(self) -> dict[str, Any]:
        """Return the name and every setting. Defaults are included, so that changing one affects no stored model."""
        return {"name": self.name, **self._values()}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """Return a copy in which these settings are overridden.

        If they choose another method, guidance or head, the old part's settings are dropped and the new part starts
        from its defaults. The exception is that the embedding settings carry over from one plain method to the other.
        """
        overrides = normalised_keys(settings.items())
        model = ModelSettings.pick(self._values() | overrides)
        inherited = dict(self.model) | dict(self.training)
        for part in PARTS:
            if getattr(model, part) == getattr(self.model, part):
                inherited |= dict(getattr(self, part))
        if model.method in METHODS and METHODS[model.method].is_plain:
            inherited |= self.embedding_settings
        return self._build(self.name, overrides, inherited)

    def for_later_task(self, settings: Mapping[str, Any]) -> Self:
        """Work like `with_settings`, but refuse to change any setting that is fixed for the life of a model."""
        overrides = normalised_keys(settings.items())
        # The parts are compared first. Otherwise, the error for another method would be about one of its settings.
        model = ModelSettings.pick(self._values() | overrides)
        self._refuse_fixed_changes(model.model_dump())
        recipe = self.with_settings(overrides)
        self._refuse_fixed_changes(recipe._values())
        return recipe

    def for_data_set(self, name: str) -> Self:
        """Return a copy with the settings that are implied by running on the published data set with this name."""
        implied: dict[str, Any] = {}
        for group in self._groups():
            implied |= group.for_data_set(name)
        return self.with_settings(implied)

    def settings_implied_by(self, source: RecipeSource) -> dict[str, Any]:
        """Return the settings that a user asks for by naming a recipe for an existing model, which has this one.

        Naming the model's own packaged recipe asks for nothing, even if the model was made with other settings on top.
        """
        named = Recipe.open(source)
        if named.name == self.name and named.name in PACKAGED:
            return {}
        return named._values()

    # Facts about the recipe

    @property
    def method_type(self) -> type[MethodTraits]:
        return METHODS[self.model.method]

    @property
    def head_type(self) -> type[HeadTraits]:
        return HEADS[self.model.head]

    @property
    def embedding_settings(self) -> dict[str, Any]:
        """The method's values for the fields of `PlainSettings`. A method that is not plain has none."""
        return self.method.model_dump(include=set(PlainSettings.model_fields))

    @property
    def embedding_options(self) -> EmbeddingOptions:
        return EmbeddingOptions(**self.embedding_settings)

    @property
    def has_statistics_head(self) -> bool:
        """Whether the head is computed from running sums in NumPy. Any other head is a PyTorch module."""
        return issubclass(self.head_type, StatisticsHead)

    @property
    def is_frozen(self) -> bool:
        """Whether nothing is ever trained, so that a model is only a head on the pretrained backbone's embeddings."""
        return self.method_type.is_plain and not self.method_type.trains and self.has_statistics_head

    def is_revisable(self) -> bool:
        """Return whether a known class can gain or lose photos, be merged, and be removed."""
        return self.method_type.is_shared and self.has_statistics_head

    def has_plug_ins(self) -> bool:
        """Return whether the method, the guidance or the head is defined outside evergrow."""
        return not all(registry.is_own(getattr(self.model, part)) for part, registry in PARTS.items())

    def reads_names(self) -> bool:
        """Return whether any of the settings need meaningful class names."""
        return any(group.reads_names() for group in self._groups())

    def leaks(self) -> list[str]:
        """Describe each way in which the settings leak test data to the model."""
        return [leak for group in self._groups() for leak in group.leaks()]

    def per_task_settings(self) -> dict[str, Any]:
        """Return the settings that may differ from task to task."""
        return {key: value for group in self._groups() for key, value in group if key in group.per_task}

    # Training

    def training_budget(self, classes: Sequence[str], share: float) -> TrainingBudget | None:
        """Return how much to train a task, or None if it is not trained.

        Args:
            classes: The task's class names.
            share: The task's share of all images so far, its own included.

        Raises:
            DataError: The task would be trained, but it has only one class.
        """
        budget = self.method_type.training_budget(self.method, len(classes), share)
        if not budget and self.head_type.keeps_readouts:
            budget = TrainingBudget(readout_only=True)  # the method needs no training, but the head does
        if budget and len(classes) == 1:
            raise DataError(
                f"{classes[0]} is its task's only class, and {self._description()} needs two or more to tell apart. "
                "Learn it together with another new class. Models of the recipes default and fast take single classes."
            )
        return budget

    def create_guidance(
        self, classes_by_task: Sequence[Sequence[str]], planned_classes: Sequence[str], progress: Progress
    ) -> Guidance:
        """Create the guidance for the last task. `GuidedTask` describes the arguments."""
        task = GuidedTask(classes_by_task, planned_classes, self.method_type, self.training.seed)
        return GUIDANCE[self.model.guidance](self.guidance, task, progress)

    # Checks that a model of this recipe can make a change. They run before any slow work.

    def check_task(self, task: LabelledImages, known: Collection[str]) -> None:
        """Refuse images that cannot be the next task of a model that has the classes `known`."""
        self.check_classes(task.classes, known)
        repeated = [name for name in task.classes if name in known]
        if repeated and not self.is_revisable():
            raise DataError(
                f"The model already knows {first_few(repeated)}, and {self._description()} takes only new classes. "
                f"Name the new ones with {as_option('classes')}. "
                "Models of the recipes default and fast take more photos of a known class."
            )
        task.require_images()

    def check_classes(self, names: Sequence[str], known: Collection[str]) -> None:
        """Refuse class names that cannot be added to a model that has the classes `known`."""
        all_names = {*known, *names}
        if len(all_names) > MAX_CLASSES:
            raise DataError(
                f"That would make {len(all_names):,} classes, and a model holds at most {MAX_CLASSES:,}. "
                f"Check that these are the classes you mean: {first_few(names, 3)}."
            )
        require_distinct(names, set(known))
        self.check_unknowns(all_names)

    def check_unknowns(self, classes: Collection[str]) -> None:
        """If a model's classes include the hidden one for photos of no class, check that the model can have it."""
        if NONE_OF_THESE not in classes:
            return
        if not (self.is_revisable() and issubclass(self.head_type, ScatterHead)):
            raise SettingsError(
                f"Unknown photos cannot be taught to {self._description()}. "
                "Models of the recipes default and fast take them."
            )
        if len(classes) == 1:
            raise DataError("The model would have only unknown photos. It needs a class too.")

    def check_revisable(self, refusal: str) -> None:
        """Raise SettingsError unless `is_revisable`.

        Args:
            refusal: The start of the message, such as 'A class cannot be removed from'. The kind of model follows it.
        """
        if not self.is_revisable():
            raise SettingsError(f"{refusal} {self._description()}. Models of the recipes default and fast can do that.")

    def check_can_add_by_name(self) -> None:
        """Raise NeedsPhotosError unless the model can have a class without photos."""
        if not (self.is_revisable() and self.head_type.reads_names):
            raise NeedsPhotosError(
                f"This model has the backbone {self.model.backbone}, the method {self.model.method} and the head "
                f"{self.model.head}, so it cannot know a class by name alone. Teach the class with photos, or start a "
                "new model with the recipe default or fast."
            )

    def check_sources(self, classes: Sequence[str], progress: Progress) -> None:
        """Fail early if a text encoder or a file that a later task needs for these classes is not available."""
        for group in self._groups():
            group.check_sources(classes, progress)

    @classmethod
    def _build(cls, name: str, given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Self:
        """Split a flat table into groups.

        Args:
            given: Settings that must all belong to one of the groups.
            inherited: Values for the settings that are not given.
        """
        values = {**(inherited or {}), **given}
        model = ModelSettings.pick(values)
        part_settings = {}
        for part, registry in PARTS.items():
            chosen = getattr(model, part)
            if chosen not in registry:
                raise SettingsError(
                    f"The {part} {chosen} is unknown. Use one of: {', '.join(registry)}. "
                    "If it is a plug-in, load it first, with `evergrow --plugin FILE` or by importing its module."
                )
            part_settings[part] = registry[chosen].settings_type.pick(values)
        _check_parts_fit(model)
        recipe = cls(name, model, training=TrainingSettings.pick(values), **part_settings)

        known_keys = list(recipe._values())
        for key in given:
            if key not in known_keys:
                raise _unknown_setting_error(key, known_keys, model)
        return recipe

    def _groups(self) -> list[Settings]:
        return [self.model, self.method, self.guidance, self.head, self.training]

    def _values(self) -> dict[str, Any]:
        """Return all settings as one flat table."""
        return {key: value for group in self._groups() for key, value in group}

    def _refuse_fixed_changes(self, requested: Mapping[str, Any]) -> None:
        current = self._values()
        changeable = self.per_task_settings()
        conflicts = [key for key in requested if key not in changeable and requested[key] != current[key]]
        if conflicts:
            current_text = ", ".join(f"{key} = {current[key]}" for key in conflicts)
            requested_text = ", ".join(f"{key} = {requested[key]}" for key in conflicts)
            raise SettingsError(
                f"The model has {current_text}, and cannot change to {requested_text}. "
                "A later task may change only training settings. Leave the others out, or start a new model."
            )

    def _description(self) -> str:
        """Name the kind of model for a message: by its packaged recipe, unless its method or head differs from that."""
        packaged = packaged_parts(self.name)
        if packaged and packaged.method == self.model.method and packaged.head == self.model.head:
            return f"a model of the recipe {self.name}"
        return f"the method {self.model.method} with the head {self.model.head}"


def packaged_parts(name: str) -> ModelSettings | None:
    """Return the method, guidance and head that a packaged recipe names, without importing them."""
    if name not in PACKAGED:
        return None
    _, values = _read_source(name)
    return ModelSettings.pick(values)


def _read_source(source: RecipeSource) -> tuple[str, dict[str, Any]]:
    """Return a recipe's name and its flat table of settings."""
    if isinstance(source, str) and source.lower() in PACKAGED:
        name = source.lower()
        return name, tomllib.loads(PACKAGED[name].read_text(encoding="utf-8"))

    file = path_from("The recipe", source)
    if not file.is_file():
        raise SettingsError(f"The recipe {source} is neither a file nor one of: {', '.join(sorted(PACKAGED))}.")
    values = read_toml(file, "recipe")
    for key, value in values.items():
        if isinstance(value, dict):
            raise SettingsError(f"The recipe {file} has the table [{key}]. Write its keys at the top level.")
    if not values:
        raise SettingsError(f"The recipe {file} has no settings. Write them as key = value, one per line.")
    return file.name, values


def _check_parts_fit(model: ModelSettings) -> None:
    """Refuse a method, a guidance and a head that do not work together."""
    method = METHODS[model.method]
    if GUIDANCE[model.guidance].guides and not method.trains:
        raise SettingsError(
            f"The guidance {model.guidance} acts in training, and the method {model.method} trains nothing. "
            "Choose another method, or guidance = none."
        )
    if method.widens != HEADS[model.head].widens:
        fitting_heads = [name for name, head in HEADS.items() if method.widens == head.widens]
        raise SettingsError(
            f"The method {model.method} does not go with the head {model.head}, since only one of them has a subspace "
            f"for each task. Choose the head {' or '.join(fitting_heads)}."
        )


def _unknown_setting_error(key: str, known_keys: list[str], model: ModelSettings) -> SettingsError:
    """Explain a key that the recipe does not have. It may belong to a part that is not in use, or be misspelled."""
    for part, registry in PARTS.items():
        owners = [name for name, part_type in registry.installed() if key in part_type.settings_type.model_fields]
        if owners:
            example = ", such as tuned" if owners == ["norms"] else ""
            return SettingsError(
                f"{key} is a setting of the {part} {' or '.join(owners)}, not of {getattr(model, part)}. "
                f"Leave it out, or choose a recipe that has that {part}{example}."
            )
    without_prefix = key.rpartition(".")[2]  # a user may write training.seed for seed
    similar_keys = difflib.get_close_matches(without_prefix, known_keys, n=1)
    if similar_keys:
        return SettingsError(f"The setting {key} is unknown. Did you mean {similar_keys[0]}?")
    return SettingsError(f"The setting {key} is unknown. The settings are: {', '.join(known_keys)}.")
