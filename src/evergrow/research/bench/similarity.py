"""The work behind `evergrow similarity`: finding the two sets of classes that the user wants to compare.

The earlier classes come from a model, from data or from names alone, and the new classes from data or names.
`evergrow.research.language.similarity` has the comparison itself.
"""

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
from evergrow.model.loaded import LoadedModel
from evergrow.model.opening import new_model, open_model
from evergrow.recipes.components import PastTask
from evergrow.recipes.recipe import Recipe
from evergrow.research.language.similarity import ClassSet, Comparison, SimilaritySettings, compare
from evergrow.research.models import TrainedModel
from evergrow.storage.repository import Repository
from evergrow.utils.hardware import Hardware
from evergrow.utils.reporting import Progress

USAGE = "Pass MODEL DATA, two folders of classes, or --old A,B --new C,D with or without one folder."


@runtime_checkable
class ComparesTasks(Protocol):
    """A method that stores enough about its classes to compare a new task with them."""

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
    """Compare new classes with earlier ones.

    Args:
        paths: A model with or without the new data, the old data and the new data, one data set that has both, or
            nothing at all.
        old: The names of the earlier classes. With data, these select some of its classes.
        new: The same for the new classes.
        recipe: The recipe whose method compares the classes, if there is no model. The default is `convprompt`.
        settings: Changes to that recipe or to the model's.
        hardware: Where the backbone runs, if classes are compared by their images.
        progress: Where to show the progress.
    """
    if len(paths) > 2:
        raise SettingsError(f"{first_few(paths)} are too many paths. {USAGE}")

    if paths and Repository(paths[0]).holds_model():
        if old or recipe or "image_size" in settings:
            raise SettingsError(f"{paths[0]} is a model, and brings its own old classes, recipe and image size.")
        model = open_model(Repository(paths[0]), hardware, progress, backbone=settings.get("backbone"))
        old_classes = _learned_classes(model)
        similarity_settings = _similarity_settings(_recipe_for_model(model, settings))
        new_data = paths[1] if len(paths) == 2 else None
    else:
        if len(paths) < 2 and not (old and new):
            raise SettingsError(f"Two sets of classes are needed. {USAGE}")
        resolved = _recipe_without_model(recipe, settings, has_images=bool(paths))
        similarity_settings = _similarity_settings(resolved)
        model = new_model(resolved, BackboneLoader(resolved, hardware, progress))
        old_classes = _given_classes(paths[0] if paths else None, old, model, progress)
        new_data = paths[-1] if paths else None

    new_classes = _given_classes(new_data, new, model, progress)
    if similarity_settings.reads_names():
        warn_of_empty_names([*old_classes.names, *new_classes.names])
    return compare(new_classes, old_classes, similarity_settings, progress)


def _recipe_for_model(model: LoadedModel, settings: Mapping[str, Any]) -> Recipe:
    changes = dict(settings)
    if settings.get("similarity", "attributes") not in ("attributes", "auto"):
        # The requested mode would refuse the model's attribute file, which it does not read.
        changes = {"attributes": None} | changes
    return model.recipe.with_settings(changes)


def _recipe_without_model(name: str | None, settings: Mapping[str, Any], has_images: bool) -> Recipe:
    changes = dict(settings)
    if not has_images and not settings.get("attributes"):  # the names are all there is to compare
        changes = {"similarity": "names"} | changes
    return Recipe.open(name or "convprompt").with_settings(changes)


def _similarity_settings(recipe: Recipe) -> SimilaritySettings:
    if not isinstance(recipe.method, SimilaritySettings):
        raise SettingsError(f"The method {recipe.model.method} does not compare tasks. Choose another recipe.")
    return recipe.method


def _learned_classes(model: LoadedModel) -> ClassSet:
    method = model.learner.method if isinstance(model, TrainedModel) else None
    if not isinstance(method, ComparesTasks):
        raise SettingsError("This model's method does not compare tasks. Name two sets of classes instead.")
    return method.known_classes(model.model.past_tasks())


def _given_classes(path: Path | None, names: Sequence[str] | None, model: LoadedModel, progress: Progress) -> ClassSet:
    """Return the classes in the data at `path`, or without a path, classes that have only their names."""
    images = open_task(path, None, (), names) if path else None

    def class_means() -> Tensor:
        if images is None:
            raise SettingsError(
                "Comparing by images needs the images. Pass their folder, or --mode names or attributes."
            )
        images.require_images()
        assert isinstance(model, TrainedModel)
        return model.learner.frozen_means(images, Passes(progress), "Comparing classes")

    if images is not None:
        return ClassSet(images.classes, class_means)
    if not names:
        raise SettingsError(f"There are no new classes to compare. {USAGE}")
    return ClassSet([class_name(name) for name in names], class_means)
