"""A benchmark: one run for each seed that its folder does not hold yet."""

import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from evergrow.encoders.hardware import choose_hardware, cpu_name
from evergrow.encoders.pretrained import load_pretrained
from evergrow.errors import DataError, SettingsError
from evergrow.model.backbone_loader import BackboneLoader
from evergrow.model.loaded import LoadedModel
from evergrow.model.opening import new_model, open_model
from evergrow.recipes.recipe import Recipe
from evergrow.research.bench.events import EventLog
from evergrow.research.bench.folder import BenchFolder
from evergrow.research.bench.metrics import Matrix
from evergrow.research.bench.plan import Plan
from evergrow.research.bench.records import DOMAIN_SETTING, STREAM_SETTING, Environment, Results, Run
from evergrow.research.bench.runner import Observer, run
from evergrow.research.bench.sequences import TaskSequence
from evergrow.research.language.encoders import keeping_text_encoders
from evergrow.storage.repository import Repository
from evergrow.utils.files import explain_write_errors, probe_writable
from evergrow.utils.hardware import Hardware
from evergrow.utils.reporting import Progress

log = logging.getLogger(__name__)


@dataclass
class Bench:
    """Runs plans on one device."""

    device: str
    precision: str
    progress: bool
    observe: Observer
    command: Sequence[str]
    """This is the command as it was typed. Each run records it."""
    events: Path | None = None
    """Each run gets a folder in this one, with its losses and accuracies for TensorBoard."""
    _fingerprints: dict[str, str] = field(default_factory=dict)
    _loader: BackboneLoader | None = None
    """The backbone serves the next run too, if its model has the same parts."""

    def __post_init__(self) -> None:
        self.hardware = choose_hardware(self.device, self.precision)

    def __call__(self, plan: Plan, out: Path, seeds: Sequence[int] | None) -> Results:
        recipes, folder = plan.recipes_for(seeds), self.folder(plan, out)
        for recipe in recipes:
            self.run(plan, folder, recipe)
        results = folder.results()
        assert results
        return results

    def folder(self, plan: Plan, out: Path) -> BenchFolder:
        """Fetch the backbone, and refuse a folder that holds other settings."""
        ranks, backbone = self.hardware.ranks, plan.recipe.model.backbone
        if plan.recipe.leaks() and ranks.size > 1:
            raise SettingsError(f"{plan.recipe.leaks()[0]}. That needs whole batches, so run it in one process.")
        if backbone not in self._fingerprints:
            self._fingerprints[backbone] = load_pretrained(backbone, Progress(self.progress)).file_digest
        folder = BenchFolder(out, plan.setup(self._fingerprints[backbone]), ranks)
        results = folder.results()
        held = results.precisions() if results else set()
        if self.precision.lower() != "auto" and (others := held - {self.hardware.precision}):
            raise SettingsError(f"{out} holds results in {others.pop()}. Choose another folder with --out.")
        return folder

    def run(self, plan: Plan, folder: BenchFolder, recipe: Recipe) -> None:
        """`recipe` is the plan's, with a seed."""
        if folder.finished(recipe.training.seed):
            log.info("Seed %d is finished already.", recipe.training.seed)
            self._log_finished(plan, folder, recipe.training.seed)
            return
        if not self._loader or self._loader.settings != recipe.model:
            self._loader = BackboneLoader(recipe.model, self.hardware, Progress(self.progress))
        with keeping_text_encoders():
            self._run(plan, folder, new_model(recipe, self._loader))

    def _run(self, plan: Plan, folder: BenchFolder, model: LoadedModel) -> None:
        recipe, progress, images = model.recipe, Progress(self.progress), plan.sequence.images
        seed = recipe.training.seed
        # All that can be refused comes first, so that a folder is tied only to settings that run.
        folder.check_destination(seed)
        if self.events and self.hardware.ranks.leads:
            with explain_write_errors(self.events):
                probe_writable(self.events)
        recipe.check_sources(images.train.classes, progress)
        _ = model.embedding_width  # it refuses settings that do not suit the backbone
        if plan.steps():  # otherwise the one pass that encodes an image is its check
            images.check_readable(self.hardware.ranks, progress)
        with folder.running(seed):
            if folder.finished(seed):  # by the process that this one waited for
                return
            environment = _environment(self.hardware)
            journal = folder.journal(seed, environment, any_precision=self.precision.lower() == "auto")
            log.info("Seed %d, on %s in %s.", seed, self.hardware.device, self.hardware.precision)
            for leak in recipe.leaks():
                log.warning("Leak: %s.", leak)
            if journal.holds_model():
                model = open_model(
                    Repository(journal.model), self.hardware, progress, backbone=recipe.model.backbone, shared=True
                )
                log.info("The run goes on after task %d.", len(model.model.tasks))
            sequence, scores = plan.sequence.for_seed(seed), journal.scores
            with self._logging(folder, seed, sequence) as events, self._naming_unreadable(plan, folder, seed):

                def observe(sequence: TaskSequence, matrix: Matrix) -> None:
                    events(matrix, scores.details)
                    self.observe(sequence, matrix)

                events(scores.matrix, scores.details)
                model, metrics = run(model, sequence, observe, journal, progress)
            info = model.state.info()
            training, prediction = sum(scores.training_seconds), sum(scores.prediction_seconds)
            tasks = [
                task | scores.details.get(number, {}) for number, task in enumerate(_tasks(sequence, info["tasks"]))
            ]
            right_prompts = tasks[-1].get("right_prompts")
            record = {
                "seed": seed,
                "matrix": scores.matrix,
                "interim_last_row": scores.interim_last_row,
                "right_prompt": right_prompts and fmean(right_prompts),
                "seconds": training + prediction,
                "training_seconds": training,
                "prediction_seconds": prediction,
                "parameters": info["parameters"],
                "tasks": tasks,
                "confusions": scores.confusions,
                "environment": environment,
                "environments": journal.environments(),
                "command": self.command,
            }
            folder.add(Run.model_validate(record | metrics), model)

    @contextmanager
    def _naming_unreadable(self, plan: Plan, folder: BenchFolder, seed: int) -> Iterator[None]:
        """A run that meets an unchecked, unreadable image names all such, and leaves the folder to the mended ones."""
        try:
            yield
        except DataError:
            try:
                plan.sequence.images.check_readable(self.hardware.ranks, Progress(self.progress))
            except DataError as error:
                folder.abandon(seed)
                raise error from None
            raise

    @contextmanager
    def _logging(self, folder: BenchFolder, seed: int, sequence: TaskSequence) -> Iterator[Callable[..., None]]:
        """Give `EventLog.update`, or what stands for it where nothing is logged."""
        if not (self.events and self.hardware.ranks.leads):
            yield lambda *_: None
            return
        with closing(EventLog(self.events / _run_name(folder, seed), sequence)) as events:
            yield events.update

    def _log_finished(self, plan: Plan, folder: BenchFolder, seed: int) -> None:
        """A run that finished without a log gets one from its results."""
        if self.events and (results := folder.results()) and not (self.events / _run_name(folder, seed)).exists():
            (own,) = (each for each in results.runs if each.seed == seed)
            with self._logging(folder, seed, plan.sequence.for_seed(seed)) as events:
                events(own.matrix, dict(enumerate(own.tasks)))


def _run_name(folder: BenchFolder, seed: int) -> str:
    return f"{folder.path.resolve().name}/seed-{seed}"


def _tasks(sequence: TaskSequence, learned: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Describe what came before each score. `learned` are the model's own tasks, which in a stream are its batches."""
    if sequence.setting == STREAM_SETTING:
        return [
            {"classes": classes, "images": len(task.train)}
            for classes, task in zip(sequence.classes, sequence.tasks, strict=True)
        ]
    tasks = [{key: task[key] for key in task if key not in ("training", "attributes")} for task in learned]
    if sequence.setting == DOMAIN_SETTING and len(tasks) > 1:
        return [{"domain": name} | task for name, task in zip(sequence.columns, tasks, strict=True)]
    return tasks


def _environment(hardware: Hardware) -> Environment:
    return Environment(
        evergrow=version("evergrow"),
        python=platform.python_version(),
        torch=str(torch.__version__),
        transformers=version("transformers"),
        pillow=version("pillow"),
        platform=platform.platform(),
        device=hardware.device,
        gpu=torch.cuda.get_device_name(hardware.device) if hardware.device.startswith("cuda") else None,
        cpu=cpu_name(),
        cpu_capability=torch.backends.cpu.get_cpu_capability(),
        threads=torch.get_num_threads(),
        ranks=hardware.ranks.size,
        precision=hardware.precision,
    )
