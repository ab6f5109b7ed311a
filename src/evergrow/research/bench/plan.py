"""A benchmark before it runs: the recipe under its protocol and flags, and how that departs from the papers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from evergrow.errors import DataError, SettingsError, some
from evergrow.recipes.components import PARTS
from evergrow.recipes.recipe import Recipe
from evergrow.research.bench.data_sets import FIXED_RULE
from evergrow.research.bench.domains import DomainSequence
from evergrow.research.bench.order import NATURAL, ordered
from evergrow.research.bench.protocols import DEFAULT_TASKS, ProtocolImages, TaskSequence
from evergrow.research.bench.published import Published, published
from evergrow.research.bench.records import (
    CLASS,
    DOMAIN,
    SETTINGS,
    STREAM,
    Departure,
    ProtocolRecord,
    Publication,
    Setup,
)
from evergrow.research.bench.stream import StreamSequence

CHOICES = ("recipe", "setting", "tasks", "first_task", "class_order", "reference")
"""A benchmark is asked these, besides a recipe's settings."""
REFERENCES = ("joint", "frozen")
NOT_IN = {CLASS: (), DOMAIN: ("tasks", "first_task"), STREAM: ("first_task", "class_order")}
"""These choices mean nothing in a setting."""


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    sequence: TaskSequence
    reference: str | None
    published: Publication | None
    departures: list[Departure]

    @classmethod
    def of(cls, images: ProtocolImages, asked: Mapping[str, Any]) -> Self:
        """`asked` holds settings and any of `CHOICES`."""
        protocol, reference = images.protocol, str(asked.get("reference") or "").lower()
        if reference and reference not in REFERENCES:
            raise SettingsError(f"The reference {reference} is unknown. Use {' or '.join(REFERENCES)}.")
        usual = Recipe.open(str(asked.get("recipe", "default"))).changed(protocol.settings)
        papers = published(protocol.name, usual.name) if protocol.published else None
        sequence = _sequence(images, asked, papers.class_order if papers else NATURAL, reference == "joint")
        if sequence.setting != CLASS:  # no paper's figures or departures are about these
            usual, papers = usual.changed(papers.settings_for(1) if papers else {}), None
        if isinstance(sequence, StreamSequence):
            usual = usual.changed({"epochs": 1})
        if papers:
            usual = usual.changed(papers.settings_for(len(sequence.tasks)))
        settings = {key: value for key, value in asked.items() if key not in CHOICES}
        recipe = _frozen(usual, settings) if reference == "frozen" else usual.changed(settings)
        if protocol.data_set:
            recipe = recipe.for_data_set(protocol.data_set.name)
        if sequence.setting != CLASS and reference != "joint":
            recipe.check_revisable(f"In --setting {sequence.setting} a class comes again, which cannot be learned by")
        try:
            _steps(recipe, sequence)
        except DataError as error:
            first = ", or change --first-task" if sequence.first_task else ""
            raise SettingsError(f"{len(sequence.tasks)} tasks are too many: lower --tasks{first}. {error}") from None
        if not papers:
            return cls(recipe, sequence, reference or None, None, [])
        same_method = all(getattr(recipe.model, part) == getattr(usual.model, part) for part in PARTS)
        quoted = papers.quoted(recipe.to_dict()) if same_method and not (reference or images.shrunk_by) else None
        publication = Publication(source=papers.source, assumed=papers.assumed, quoted=quoted)
        return cls(recipe, sequence, reference or None, publication, _departures(papers, usual, recipe, sequence))

    def seeded(self, seeds: Sequence[int] | None) -> list[Recipe]:
        return [self.recipe.changed({"seed": seed}) for seed in seeds] if seeds else [self.recipe]

    def steps(self) -> int:
        """Count the steps of one run. A method that finds no need to train takes fewer."""
        return _steps(self.recipe, self.sequence)

    def setup(self, backbone_fingerprint: str) -> Setup:
        images = self.sequence.images
        interim = sum(len(task.test) for task in self.sequence.scored(len(self.sequence.tasks)))
        return Setup(
            recipe={key: value for key, value in self.recipe.to_dict().items() if key != "seed"},
            protocol=ProtocolRecord(
                name=images.protocol.name,
                setting=self.sequence.setting,
                tasks=self.sequence.task_count,
                first_task=self.sequence.first_task,
                domains=self.sequence.columns if images.domains else None,
                classes=self.sequence.classes,
                class_order=self.sequence.class_order,
                train_images=len(images.train),
                test_images=len(images.test),
                interim_test_images=interim if interim < len(images.test) else None,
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


def _frozen(usual: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """Take the method away. The settings that a frozen backbone has too stay, so both see the same features."""
    parts = {"method": "none", "guidance": "none", "head": settings.get("head", "ridge")}
    keys = usual.changed(parts).to_dict().keys() - {"method", "guidance"}
    trained = usual.changed({key: value for key, value in settings.items() if key not in keys})
    kept = {key: value for key, value in {**dict(trained.method), **settings}.items() if key in keys}
    return trained.changed(parts | kept)


def _sequence(images: ProtocolImages, asked: Mapping[str, Any], usual_order: str, joint: bool) -> TaskSequence:
    setting, order = str(asked.get("setting", CLASS)).lower(), str(asked.get("class_order", usual_order))
    if setting not in SETTINGS:
        raise SettingsError(f"The setting {setting} is unknown. Give --setting one of: {', '.join(SETTINGS)}.")
    if images.domains and setting != DOMAIN:
        raise SettingsError(
            f"{images.protocol.name} holds the domains {some(list(images.domains))}. "
            "Give --setting domain, or name one of their folders."
        )
    if unused := [key for key in NOT_IN[setting] if key in asked]:
        raise SettingsError(f"--{unused[0].replace('_', '-')} does not go with --setting {setting}. Leave it out.")
    tasks, first_task = (_count(key, asked.get(key)) for key in ("tasks", "first_task"))
    if setting == DOMAIN:
        return DomainSequence.of(images, order, joint=joint)
    if joint:
        return replace(images.sequence(1, order), setting=setting)
    return StreamSequence.of(images, tasks) if setting == STREAM else images.sequence(tasks, order, 0, first_task)


def _count(key: str, value: object) -> int | None:
    if value is not None and not str(value).isdecimal():
        raise SettingsError(f"{key} cannot be {value}. Use a whole number from 1.")
    return None if value is None else int(str(value))


def _steps(recipe: Recipe, sequence: TaskSequence) -> int:
    steps = seen = 0
    for lesson in (each for task in sequence.tasks for each in sequence.lessons(task, recipe.training.batch_size)):
        counts = lesson.counts()
        seen += sum(counts)
        if budget := recipe.budget(lesson.classes, sum(counts) / seen):
            training, most = recipe.training.under(budget, counts)
            steps += training.epochs * training.steps_an_epoch(sum(min(most, count) for count in counts))
    return steps


def _departures(papers: Published, usual: Recipe, used: Recipe, sequence: TaskSequence) -> list[Departure]:
    images, data_set = sequence.images, sequence.images.protocol.data_set
    assert data_set
    expected, found = usual.changed(papers.unapplied).to_dict(), used.to_dict()
    pairs = {key: (expected[key], found[key]) for key in expected if key in found and key != "seed"}
    pairs |= papers.built_in_departures(found) | {
        "tasks": (DEFAULT_TASKS, len(sequence.tasks)),
        "class_order": (ordered([], papers.class_order)[1], sequence.class_order),
        "first_task": (None, sequence.first_task),
        "shrunk_by": (None, images.shrunk_by),
        "classes": (data_set.classes, len(images.train.classes)),
        "train_images": (data_set.train_images, len(images.train)),
        "test_images": (data_set.test_images, len(images.test)),
    }
    if images.test_split == FIXED_RULE:
        pairs["test_split"] = "each paper's own", FIXED_RULE
    return [Departure(setting=key, published=then, used=now) for key, (then, now) in pairs.items() if then != now]
