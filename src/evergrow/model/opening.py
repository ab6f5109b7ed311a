"""Creating and opening models. This is the one place that chooses between the ways of learning."""

import os

from evergrow.model.backbone_loader import BackboneLoader, ExpectedBackbone
from evergrow.model.loaded import ExampleModel, LoadedModel
from evergrow.model.model import Model
from evergrow.recipes.recipe import Recipe
from evergrow.registry import load_service
from evergrow.storage.repository import Repository
from evergrow.storage.snapshot import backbone_folder
from evergrow.utils.hardware import Hardware
from evergrow.utils.hub import split_revision
from evergrow.utils.reporting import Progress


def model_class(recipe: Recipe) -> type[LoadedModel]:
    """Return the kind of model that a recipe makes."""
    if recipe.is_frozen:
        return ExampleModel
    if recipe.method_type.is_plain and recipe.has_statistics_head:
        return load_service("tuned model")
    return load_service("trained model")


def new_model(recipe: Recipe, loader: BackboneLoader) -> LoadedModel:
    """Make a model that has learned nothing."""
    return model_class(recipe)(Model(recipe), loader)


def open_model(
    repository: Repository,
    hardware: Hardware,
    progress: Progress,
    *,
    backbone: str | os.PathLike[str] | None = None,
    shared: bool = False,
) -> LoadedModel:
    """Read a model from its folder or snapshot.

    Args:
        backbone: Where the model's backbone is now, if it has moved. It is then loaded and verified at once.
        shared: Whether to reuse a backbone that another model of this process has loaded.
    """
    model = Model.stored(repository.read(), repository.path).with_current_head()
    manifest = model.state.manifest
    expected = ExpectedBackbone(repository.path, manifest.backbone, manifest.preprocessing)
    backbone = backbone or backbone_folder(manifest.backbone)
    if backbone is None:
        loader = BackboneLoader(model.recipe, hardware, progress, expected, shared)
        return model_class(model.recipe)(model, loader)

    recipe = model.recipe.with_settings({"backbone": backbone})
    name, revision = split_revision(recipe.model.backbone)
    if name != manifest.backbone.name or (revision and recipe != model.recipe):
        # The user has named other files. Those files must have the weights, so no other copy may stand in for them.
        expected = expected._replace(record=manifest.backbone.model_copy(update={"revision": None}))
        shared = False
    loader = BackboneLoader(recipe, hardware, progress, expected, shared)
    location = loader.load().record.model_dump(include={"name", "revision"})
    state = model.state.with_manifest(recipe=recipe.to_dict(), backbone=expected.record.model_copy(update=location))
    return model_class(recipe)(Model(recipe, state, repository.path), loader)


def reopen_model(loaded: LoadedModel, repository: Repository) -> LoadedModel:
    """Read a model again after someone has changed it. Its backbone stays loaded, unless it is now another model."""
    stored = open_model(repository, loaded.loader.hardware, Progress(), shared=True)
    is_same_model = (
        loaded.model.stamp is not None
        and stored.state.log.stamps[0] == loaded.state.log.stamps[0]
        and stored.state.manifest.backbone.fingerprint == loaded.backbone.record.fingerprint
    )
    return loaded.at(stored.state) if is_same_model else stored
