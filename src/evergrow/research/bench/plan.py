"""The plan of a benchmark: its tasks, its resolved recipe, and the ways in which it departs from the papers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from evergrow.errors import DataError, SettingsError, first_few
from evergrow.recipes.components import PARTS
from evergrow.recipes.recipe import Recipe
from evergrow.research.bench.class_order import NATURAL, order_classes
from evergrow.research.bench.data_sets import HASHED_SPLIT, VALIDATION_SPLIT
from evergrow.research.bench.protocols import DEFAULT_TASKS, ProtocolImages
from evergrow.research.bench.published import PublishedExperiment, published_experiment
from evergrow.research.bench.records import (
    CLASS_SETTING,
    DOMAIN_SETTING,
    SETTINGS,
    STREAM_SETTING,
    Departure,
    ProtocolRecord,
    Publication,
    Setup,
)
from evergrow.research.bench.sequences import (
    StreamSequence,
    TaskSequence,
    class_sequence,
    domain_sequence,
    stream_sequence,
)

BENCHMARK_OPTIONS = ("recipe", "setting", "tasks", "first_task", "class_order", "reference")
"""The options of a benchmark itself. Every other option is a setting of its recipe."""
REFERENCES = ("joint", "frozen")
"""The values of `--reference`: learn all classes as one task, or use the frozen backbone without the method."""
INAPPLICABLE_OPTIONS = {
    CLASS_SETTING: (),
    DOMAIN_SETTING: ("tasks", "first_task"),
    STREAM_SETTING: ("first_task", "class_order"),
}
"""The options that have no meaning in each setting."""


@dataclass(frozen=True)
class Plan:
    """Everything about a benchmark that is decided before it runs, except its seeds."""

    recipe: Recipe
    sequence: TaskSequence
    reference: str | None
    published: Publication | None = None
    """None if the papers did not use this protocol or this setting."""
    departures: list[Departure] = field(default_factory=list)

    def recipes_for(self, seeds: Sequence[int] | None) -> list[Recipe]:
        """Return the recipe once for each seed. Without seeds, the recipe keeps its own."""
        if not seeds:
            return [self.recipe]
        return [self.recipe.with_settings({"seed": seed}) for seed in seeds]

    def steps(self) -> int:
        """Return the number of training steps in one run. A method that decides to skip training takes fewer."""
        return _count_steps(self.recipe, self.sequence)

    def setup(self, backbone_fingerprint: str) -> Setup:
        """Return the record of this plan that is stored with its results."""
        sequence = self.sequence
        images = sequence.images
        interim_test_images = sum(len(task.test) for task in sequence.scored_tasks(len(sequence.tasks)))
        return Setup(
            recipe={key: value for key, value in self.recipe.to_dict().items() if key != "seed"},
            protocol=ProtocolRecord(
                name=images.protocol.name,
                setting=sequence.setting,
                tasks=sequence.task_count,
                first_task=sequence.first_task,
                domains=sequence.columns if images.domains else None,
                classes=sequence.classes,
                class_order=sequence.class_order,
                train_images=len(images.train),
                test_images=len(images.test),
                interim_test_images=interim_test_images if interim_test_images < len(images.test) else None,
                test_split=images.test_split,
                shrunk_by=images.shrunk_by,
                fingerprint=images.fingerprint,
            ),
            backbone={"name": self.recipe.model.backbone, "fingerprint": backbone_fingerprint},
            reference=self.reference,
            leaks=self.recipe.leaks(),
            published=self.published,
            departures=self.departures,
        )


def make_plan(images: ProtocolImages, options: Mapping[str, Any]) -> Plan:
    """Plan a benchmark, and refuse one that cannot run. `options` holds recipe settings and `BENCHMARK_OPTIONS`.

    Settings are applied in this order, each overriding those before: the recipe's, the protocol's, the paper's, and
    the user's.
    """
    protocol = images.protocol
    reference = _parse_reference(options.get("reference"))
    defaults = Recipe.open(str(options.get("recipe", "default"))).with_settings(protocol.settings)
    paper = published_experiment(protocol.name, defaults.name) if protocol.published else None
    default_order = paper.class_order if paper else NATURAL
    sequence = _make_sequence(images, options, default_order, joint=reference == "joint")
    is_class_incremental = sequence.setting == CLASS_SETTING

    if paper:
        # In the other settings every task has the same classes, so no total is divided among the tasks.
        task_count = len(sequence.tasks) if is_class_incremental else 1
        defaults = defaults.with_settings(paper.settings_for(task_count))
    if isinstance(sequence, StreamSequence):
        defaults = defaults.with_settings({"epochs": 1})

    settings = {key: value for key, value in options.items() if key not in BENCHMARK_OPTIONS}
    recipe = _frozen_reference(defaults, settings) if reference == "frozen" else defaults.with_settings(settings)
    if protocol.data_set:
        recipe = recipe.for_data_set(protocol.data_set.name)
    _check_learnable(recipe, sequence, reference)

    if not paper or not is_class_incremental:  # the papers report only class-incremental experiments
        return Plan(recipe, sequence, reference)
    same_parts = all(getattr(recipe.model, part) == getattr(defaults.model, part) for part in PARTS)
    is_comparable = same_parts and not reference and not images.shrunk_by
    quoted = paper.quoted_result(recipe.to_dict()) if is_comparable else None
    publication = Publication(source=paper.source, assumed=paper.assumed, quoted=quoted)
    return Plan(recipe, sequence, reference, publication, _departures(paper, defaults, recipe, sequence))


def _parse_reference(value: object) -> str | None:
    if not value:
        return None
    reference = str(value).lower()
    if reference not in REFERENCES:
        raise SettingsError(f"The reference {reference} is unknown. Use {' or '.join(REFERENCES)}.")
    return reference


def _parse_count(options: Mapping[str, Any], key: str) -> int | None:
    value = options.get(key)
    if value is None:
        return None
    if not str(value).isdecimal():
        raise SettingsError(f"{key} cannot be {value}. Use a positive whole number.")
    return int(value)


def _make_sequence(images: ProtocolImages, options: Mapping[str, Any], default_order: str, joint: bool) -> TaskSequence:
    setting = str(options.get("setting", CLASS_SETTING)).lower()
    if setting not in SETTINGS:
        raise SettingsError(f"The setting {setting} is unknown. Set --setting to one of: {', '.join(SETTINGS)}.")
    if images.domains and setting != DOMAIN_SETTING:
        raise SettingsError(
            f"{images.protocol.name} holds the domains {first_few(list(images.domains))}. "
            "Use --setting domain, or name the folder of one domain."
        )
    for key in INAPPLICABLE_OPTIONS[setting]:
        if key in options:
            raise SettingsError(f"--{key.replace('_', '-')} does not go with --setting {setting}. Leave it out.")

    order = str(options.get("class_order", default_order))
    task_count = _parse_count(options, "tasks")
    first_task = _parse_count(options, "first_task")
    if setting == DOMAIN_SETTING:
        return domain_sequence(images, order, joint=joint)
    if joint:
        return replace(class_sequence(images, 1, order), setting=setting)
    if setting == STREAM_SETTING:
        return stream_sequence(images, task_count)
    return class_sequence(images, task_count, order, first_task=first_task)


def _frozen_reference(defaults: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """Return the recipe without its method and guidance, and with the ridge head unless the user chose another.

    Any setting that also applies to a frozen backbone is kept, so that the reference and the method start from the
    same embeddings.
    """
    frozen_parts = {"method": "none", "guidance": "none", "head": settings.get("head", "ridge")}
    frozen_keys = defaults.with_settings(frozen_parts).to_dict().keys() - {"method", "guidance"}
    # The user's other settings are applied first. That validates them, and may select the method that is removed.
    with_method = defaults.with_settings({key: value for key, value in settings.items() if key not in frozen_keys})
    candidates = {**dict(with_method.method), **settings}
    kept = {key: value for key, value in candidates.items() if key in frozen_keys}
    return with_method.with_settings(frozen_parts | kept)


def _check_learnable(recipe: Recipe, sequence: TaskSequence, reference: str | None) -> None:
    if sequence.setting != CLASS_SETTING and reference != "joint":
        recipe.check_revisable(f"--setting {sequence.setting} repeats classes, which cannot be learned by")
    try:
        _count_steps(recipe, sequence)  # the recipe refuses a task with too few classes to train on
    except DataError as error:
        remedy = "lower --tasks, or change --first-task" if sequence.first_task else "lower --tasks"
        raise SettingsError(f"{len(sequence.tasks)} tasks are too many: {remedy}. {error}") from None


def _count_steps(recipe: Recipe, sequence: TaskSequence) -> int:
    steps = 0
    images_seen = 0
    for task in sequence.tasks:
        for increment in sequence.increments(task, recipe.training.batch_size):
            images_seen += len(increment)
            if budget := recipe.training_budget(increment.classes, len(increment) / images_seen):
                counts = increment.counts()
                training, max_per_class = recipe.training.within_budget(budget, counts)
                images_per_epoch = sum(min(count, max_per_class) for count in counts)
                steps += training.epochs * training.steps_per_epoch(images_per_epoch)
    return steps


def _departures(
    paper: PublishedExperiment, defaults: Recipe, recipe: Recipe, sequence: TaskSequence
) -> list[Departure]:
    """List the differences from the paper. `defaults` has the paper's settings, and `recipe` those that are used."""
    images = sequence.images
    data_set = images.protocol.data_set
    assert data_set
    published_settings = defaults.with_settings(paper.unapplied).to_dict()
    used_settings = recipe.to_dict()
    published_order = order_classes([], paper.class_order).description

    # Each entry has the published value and the used value.
    values = {
        key: (published, used_settings[key])
        for key, published in published_settings.items()
        if key in used_settings and key != "seed"
    }
    values |= paper.built_in_departures(used_settings)
    values |= {
        "tasks": (DEFAULT_TASKS, len(sequence.tasks)),
        "class_order": (published_order, sequence.class_order),
        "first_task": (None, sequence.first_task),
        "shrunk_by": (None, images.shrunk_by),
        "classes": (data_set.classes, len(images.train.classes)),
        "train_images": (data_set.train_images, len(images.train)),
        "test_images": (data_set.test_images, len(images.test)),
    }
    if images.test_split in (HASHED_SPLIT, VALIDATION_SPLIT):
        values["test_split"] = ("each paper's own", images.test_split)
    return [
        Departure(setting=key, published=published, used=used)
        for key, (published, used) in values.items()
        if published != used
    ]
