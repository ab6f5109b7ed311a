"""A benchmark before it runs: the recipe under its protocol and flags, and how that departs from the papers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from evergrow.data.datasets import FIXED_RULE
from evergrow.errors import DataError, SettingsError
from evergrow.lab.order import NATURAL
from evergrow.lab.protocols import DEFAULT_TASKS, Images, Split
from evergrow.lab.published import Published, published
from evergrow.lab.records import Departure, ProtocolRecord, Publication, Setup
from evergrow.recipe import PARTS, Recipe

CHOICES = ("recipe", "tasks", "class_order", "reference")
"""What a benchmark is asked, besides a recipe's settings."""
REFERENCES = ("joint", "frozen")
FROZEN = "fast"
"""The recipe whose method and guidance make the reference `frozen`, with its head unless another is asked for."""


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    split: Split
    reference: str | None
    published: Publication | None
    departures: list[Departure]

    @classmethod
    def of(cls, images: Images, asked: Mapping[str, Any]) -> Self:
        """`asked` holds settings and any of `CHOICES`."""
        protocol, reference, tasks = images.protocol, str(asked.get("reference") or "").lower(), asked.get("tasks")
        if reference and reference not in REFERENCES:
            raise SettingsError(f"The reference {reference} is unknown. Use {' or '.join(REFERENCES)}.")
        if tasks is not None and not str(tasks).isdecimal():
            raise SettingsError(f"tasks cannot be {tasks}. Use a whole number from 1.")
        tasks = 1 if reference == "joint" else tasks and int(tasks)
        usual = Recipe.open(str(asked.get("recipe", "default"))).changed(protocol.settings)
        papers = published(protocol.name, usual.name) if protocol.published else None
        split = images.split(tasks, str(asked.get("class_order", papers.class_order if papers else NATURAL)))
        if papers:
            usual = usual.changed(papers.settings_for(len(split.tasks)))
        recipe = usual.changed({key: value for key, value in asked.items() if key not in CHOICES})
        if reference == "frozen":
            frozen = {part: getattr(Recipe.open(FROZEN).model, part) for part in PARTS}
            recipe = recipe.changed(frozen | ({"head": asked["head"]} if "head" in asked else {}))
        values = recipe.to_dict()
        if protocol.data_set and values.get("similarity") == "attributes" and not values["attributes"]:
            recipe = recipe.changed({"attributes": protocol.data_set.name})
        try:
            _steps(recipe, split)
        except DataError as error:
            raise SettingsError(f"{len(split.tasks)} tasks are too many: lower --tasks. {error}") from None
        if not papers:
            return cls(recipe, split, reference or None, None, [])
        same_method = all(getattr(recipe.model, part) == getattr(usual.model, part) for part in PARTS)
        quoted = papers.quoted(values) if same_method and not reference else None
        publication = Publication(source=papers.source, assumed=papers.assumed, quoted=quoted)
        return cls(recipe, split, reference or None, publication, _departures(papers, usual, recipe, split))

    def seeded(self, seeds: Sequence[int] | None) -> list[Recipe]:
        return [self.recipe.changed({"seed": seed}) for seed in seeds] if seeds else [self.recipe]

    def steps(self) -> int:
        """Of one run."""
        return _steps(self.recipe, self.split)

    def setup(self, backbone_fingerprint: str) -> Setup:
        images = self.split.images
        interim, held_back = images.tests(images.test.classes)
        return Setup(
            recipe={key: value for key, value in self.recipe.to_dict().items() if key != "seed"},
            protocol=ProtocolRecord(
                name=images.protocol.name,
                tasks=len(self.split.tasks),
                classes=self.split.tasks,
                class_order=self.split.class_order,
                train_images=len(images.train),
                test_images=len(images.test),
                interim_test_images=len(interim) if len(held_back) else None,
                test_split=images.test_split,
                fingerprint=images.fingerprint,
            ),
            backbone={"name": self.recipe.model.backbone, "fingerprint": backbone_fingerprint},
            reference=self.reference,
            leaks=self.recipe.leaks(),
            published=self.published,
            departures=self.departures,
        )


def _steps(recipe: Recipe, split: Split) -> int:
    train, steps, seen = split.images.train, 0, 0
    images = dict(zip(train.classes, train.counts(), strict=True))
    for task in split.tasks:
        counts = [images[name] for name in task]
        seen += sum(counts)
        if effort := recipe.effort(task, sum(counts) / seen):
            training, most = recipe.training.under(effort, counts)
            steps += training.epochs * training.steps_an_epoch(sum(min(most, count) for count in counts))
    return steps


def _departures(papers: Published, usual: Recipe, used: Recipe, split: Split) -> list[Departure]:
    images, data_set = split.images, split.images.protocol.data_set
    assert data_set
    expected, found = usual.changed(papers.unapplied).to_dict(), used.to_dict()
    pairs = {key: (expected[key], found[key]) for key in expected if key in found and key != "seed"}
    if found.get("attributes"):
        pairs["attributes"] = "the authors' own", found["attributes"]
    pairs |= papers.built_in_departures(found) | {
        "tasks": (DEFAULT_TASKS, len(split.tasks)),
        "class_order": (papers.class_order, split.class_order),
        "classes": (data_set.classes, len(images.train.classes)),
        "train_images": (data_set.train_images, len(images.train)),
        "test_images": (data_set.test_images, len(images.test)),
    }
    if images.test_split == FIXED_RULE:
        pairs["test_split"] = "each paper's own", FIXED_RULE
    return [Departure(setting=key, published=then, used=now) for key, (then, now) in pairs.items() if then != now]
