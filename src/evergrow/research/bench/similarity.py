"""How alike two sets of classes are, each from a model, from data, or from names alone."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from evergrow.data.class_names import class_name
from evergrow.data.sources.opening import open_task
from evergrow.encoders.names import warn_of_empty_names
from evergrow.encoders.passes import Passes
from evergrow.errors import SettingsError, first_few
from evergrow.model.backbone_loader import BackboneLoader
from evergrow.model.opening import new_model, open_model
from evergrow.recipes.components import PastTask
from evergrow.recipes.recipe import Recipe
from evergrow.research.language.similarity import ClassSet, Comparison, SimilaritySettings, compare
from evergrow.research.models import TrainedModel
from evergrow.storage.repository import Repository
from evergrow.utils.hardware import Hardware
from evergrow.utils.reporting import Progress

FORMS = "Give MODEL DATA, two folders of classes, or --old A,B --new C,D with or without one folder."


@runtime_checkable
class ComparesTasks(Protocol):
    """A method that keeps something of its tasks to compare a new one with."""

    def known_classes(self, tasks: Sequence[PastTask]) -> ClassSet: ...


def compare_tasks(
    paths: Sequence[Path],
    old: Sequence[str] | None,
    new: Sequence[str] | None,
    *,
    recipe: str | None,
    settings: Mapping[str, Any],
    hardware: Hardware,
    progress: Progress,
) -> Comparison:
    """`paths` are a model and the new data, the old and the new data, data that holds both, or nothing."""
    if len(paths) > 2:
        raise SettingsError(f"{first_few(paths)} are too many paths. {FORMS}")
    known = None
    if paths and (repository := Repository(paths[0])).holds_model():
        if old or recipe or "image_size" in settings:
            raise SettingsError(f"{paths[0]} is a model, and brings its own old classes, recipe and image size.")
        opened = open_model(repository, hardware, progress, backbone=settings.get("backbone"))
        method = opened.learner.method if isinstance(opened, TrainedModel) else None
        if not isinstance(method, ComparesTasks):
            raise SettingsError("This model's method does not compare tasks. Name two sets of classes instead.")
        known = method.known_classes(opened.model.past_tasks())
        # The model's own attribute file does not count against another mode that is asked for.
        unread = {"attributes": None} if settings.get("similarity", "attributes") not in ("attributes", "auto") else {}
        resolved = opened.recipe.changed(unread | dict(settings))
        sources = [None, paths[1] if paths[1:] else None]
    else:
        if len(paths) < 2 and not (old and new):
            raise SettingsError(f"There are no two sets of classes to compare. {FORMS}")
        guessed = {} if paths or settings.get("attributes") else {"similarity": "names"}  # all that there is to go on
        resolved = Recipe.open(recipe or "convprompt").changed(guessed | dict(settings))
        opened = None
        sources = [paths[0], paths[-1]] if paths else [None, None]
    if not isinstance(resolved.method, SimilaritySettings):
        raise SettingsError(f"The method {resolved.model.method} does not compare tasks. Choose another recipe.")
    model = opened or new_model(resolved, BackboneLoader(resolved.model, hardware, progress))
    assert isinstance(model, TrainedModel)

    def side(source: Path | None, names: Sequence[str] | None) -> ClassSet:
        data = open_task(source, None, (), names) if source else None

        def means() -> Tensor:
            if data is None:
                raise SettingsError("Comparing by images needs them. Give their folder, or --mode names or attributes.")
            data.require_images()
            return model.learner.frozen_means(data, Passes(progress), "Comparing classes")

        if data is None and not names:
            raise SettingsError(f"There are no new classes to compare. {FORMS}")
        return ClassSet(data.classes if data is not None else list(map(class_name, names or [])), means)

    earlier, latest = known or side(sources[0], old), side(sources[1], new)
    if resolved.method.reads_names():
        warn_of_empty_names([*earlier.names, *latest.names])
    return compare(latest, earlier, resolved.method, progress)
