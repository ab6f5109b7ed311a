"""A benchmark before it runs: the recipe under its protocol and flags, and how that departs from the papers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from evergrow.errors import DataError, SettingsError
from evergrow.lab.data_sets import FIXED_RULE
from evergrow.lab.order import NATURAL
from evergrow.lab.protocols import DEFAULT_TASKS, ProtocolImages, TaskSequence
from evergrow.lab.published import Published, published
from evergrow.lab.records import Departure, ProtocolRecord, Publication, Setup
from evergrow.model.recipe import PARTS, Recipe

CHOICES = ("recipe", "tasks", "class_order", "reference")
"""A benchmark is asked these, besides a recipe's settings."""
REFERENCES = ("joint", "frozen")
FROZEN = "classic-fast"
"""This is the recipe whose method and guidance make the reference `frozen`, with its head unless another is asked for.
"""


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
        protocol, reference, tasks = images.protocol, str(asked.get("reference") or "").lower(), asked.get("tasks")
        if reference and reference not in REFERENCES:
            raise SettingsError(f"The reference {reference} is unknown. Use {' or '.join(REFERENCES)}.")
        if tasks is not None and not str(tasks).isdecimal():
            raise SettingsError(f"tasks cannot be {tasks}. Use a whole number from 1.")
        tasks = 1 if reference == "joint" else tasks and int(tasks)
        usual = Recipe.open_for(str(asked.get("recipe", "default")), asked).changed(protocol.settings)
        papers = published(protocol.name, usual.name) if protocol.published else None
        sequence = images.sequence(tasks, str(asked.get("class_order", papers.class_order if papers else NATURAL)))
        if papers:
            usual = usual.changed(papers.settings_for(len(sequence.tasks)))
        recipe = usual.changed({key: value for key, value in asked.items() if key not in CHOICES})
        if reference == "frozen":
            frozen = {part: getattr(Recipe.open(FROZEN).model, part) for part in PARTS}
            recipe = recipe.changed(frozen | ({"head": asked["head"]} if "head" in asked else {}))
        if protocol.data_set:
            recipe = recipe.for_data_set(protocol.data_set.name)
        try:
            _steps(recipe, sequence)
        except DataError as error:
            raise SettingsError(f"{len(sequence.tasks)} tasks are too many: lower --tasks. {error}") from None
        if not papers:
            return cls(recipe, sequence, reference or None, None, [])
        same_method = all(getattr(recipe.model, part) == getattr(usual.model, part) for part in PARTS)
        quoted = papers.quoted(recipe.to_dict()) if same_method and not reference else None
        publication = Publication(source=papers.source, assumed=papers.assumed, quoted=quoted)
        return cls(recipe, sequence, reference or None, publication, _departures(papers, usual, recipe, sequence))

    def seeded(self, seeds: Sequence[int] | None) -> list[Recipe]:
        return [self.recipe.changed({"seed": seed}) for seed in seeds] if seeds else [self.recipe]

    def steps(self) -> int:
        """Count the steps of one run. A method that finds no need to train takes fewer."""
        return _steps(self.recipe, self.sequence)

    def setup(self, backbone_fingerprint: str) -> Setup:
        images = self.sequence.images
        interim = sum(len(task.test) for task in self.sequence.tasks)
        return Setup(
            recipe={key: value for key, value in self.recipe.to_dict().items() if key != "seed"},
            protocol=ProtocolRecord(
                name=images.protocol.name,
                tasks=len(self.sequence.tasks),
                classes=self.sequence.classes,
                class_order=self.sequence.class_order,
                train_images=len(images.train),
                test_images=len(images.test),
                interim_test_images=interim if interim < len(images.test) else None,
                test_split=images.test_split,
                fingerprint=images.fingerprint,
            ),
            backbone={"name": self.recipe.model.backbone, "fingerprint": backbone_fingerprint},
            reference=self.reference,
            leaks=self.recipe.leaks(),
            published=self.published,
            departures=self.departures,
        )


def _steps(recipe: Recipe, sequence: TaskSequence) -> int:
    steps = seen = 0
    for task in sequence.tasks:
        counts = task.train.counts()
        seen += sum(counts)
        if budget := recipe.budget(task.classes, sum(counts) / seen):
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
        "class_order": (papers.class_order, sequence.class_order),
        "classes": (data_set.classes, len(images.train.classes)),
        "train_images": (data_set.train_images, len(images.train)),
        "test_images": (data_set.test_images, len(images.test)),
    }
    if images.test_split == FIXED_RULE:
        pairs["test_split"] = "each paper's own", FIXED_RULE
    return [Departure(setting=key, published=then, used=now) for key, (then, now) in pairs.items() if then != now]
