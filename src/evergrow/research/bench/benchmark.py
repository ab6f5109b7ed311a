"""Running a benchmark's plan: one run for each seed that is not yet finished in the output folder."""

import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from evergrow.encoders.hardware import choose_hardware, cpu_name
from evergrow.errors import DataError, SettingsError
from evergrow.model.backbone_loader import BackboneLoader
from evergrow.model.loaded import LoadedModel
from evergrow.model.opening import new_model, open_model
from evergrow.recipes.recipe import Recipe
from evergrow.research.bench.events import EventLog
from evergrow.research.bench.folder import BenchFolder, Journal
from evergrow.research.bench.metrics import Matrix
from evergrow.research.bench.plan import Plan
from evergrow.research.bench.records import DOMAIN_SETTING, STREAM_SETTING, Environment, Results, Run
from evergrow.research.bench.runner import accuracies_by_vote, run_tasks
from evergrow.research.bench.sequences import TaskSequence
from evergrow.research.language.encoders import keeping_text_encoders
from evergrow.storage.repository import Repository
from evergrow.utils.files import explain_write_errors, probe_writable
from evergrow.utils.hardware import Hardware
from evergrow.utils.reporting import Progress

log = logging.getLogger(__name__)

Observer = Callable[[TaskSequence, Matrix], None]
"""A function that is called after each task with the accuracy matrix so far."""


class Bench:
    """Runs benchmark plans on one device.

    Args:
        device: The value of `--device`.
        precision: The value of `--precision`. With `auto`, a folder may mix precisions, so that a run can resume on
            another machine.
        progress: Whether to show progress bars.
        observe: Shows the scores after each task.
        command: The command as it was typed, which is recorded with each run.
        events: If given, each run writes a TensorBoard log to a folder of its own in this one.
    """

    def __init__(
        self,
        device: str,
        precision: str,
        progress: bool,
        observe: Observer,
        command: Sequence[str],
        events: Path | None = None,
    ) -> None:
        self.hardware = choose_hardware(device, precision)
        self._allows_any_precision = precision.lower() == "auto"
        self._progress = Progress(progress)
        self._observe = observe
        self._command = command
        self._events_folder = events
        self._loader: BackboneLoader | None = None

    def __call__(self, plan: Plan, out: Path, seeds: Sequence[int] | None) -> Results:
        """Run the plan for each seed, and return all results in `out`, including those of earlier commands."""
        recipes = plan.recipes_for(seeds)
        folder = self.open_folder(plan, out)
        for recipe in recipes:
            self.run_seed(plan, folder, recipe)
        results = folder.results()
        assert results
        return results

    def open_folder(self, plan: Plan, out: Path) -> BenchFolder:
        """Open the output folder, and refuse it if its runs have other settings.

        This may download the plan's backbone, in order to compare its fingerprint.
        """
        ranks = self.hardware.ranks
        leaks = plan.recipe.leaks()
        if leaks and ranks.size > 1:
            raise SettingsError(f"{leaks[0]}. That needs whole batches, so run it in one process.")

        backbone = self._loader_for(plan.recipe).load()
        folder = BenchFolder(out, plan.setup(backbone.pretrained.file_digest), ranks)

        results = folder.results()
        if results and not self._allows_any_precision:
            others = results.precisions() - {backbone.hardware.precision}
            if others:
                raise SettingsError(f"{out} contains results in {others.pop()}. Choose another folder with --out.")
        return folder

    def run_seed(self, plan: Plan, folder: BenchFolder, recipe: Recipe) -> None:
        """Start or resume one run, unless it is finished. `recipe` is the plan's recipe with the run's seed."""
        seed = recipe.training.seed
        if folder.is_finished(seed):
            log.info("Seed %d is finished already.", seed)
            self._write_missing_event_log(plan, folder, seed)
            return
        with keeping_text_encoders():
            model = new_model(recipe, self._loader_for(recipe))
            self._check_runnable(plan, folder, model)
            with folder.lock_seed(seed):
                if not folder.is_finished(seed):  # another process may have finished it while this one waited
                    self._run(plan, folder, model)

    def _loader_for(self, recipe: Recipe) -> BackboneLoader:
        """Consecutive runs with the same model settings share a backbone."""
        if not self._loader or self._loader.recipe.model != recipe.model:
            self._loader = BackboneLoader(recipe, self.hardware, self._progress)
        return self._loader

    def _check_runnable(self, plan: Plan, folder: BenchFolder, model: LoadedModel) -> None:
        """Raise every foreseeable error before the run starts, because starting ties the folder to these settings."""
        images = plan.sequence.images
        folder.check_writable(model.recipe.training.seed)
        if self._events_folder and self.hardware.ranks.is_leader:
            with explain_write_errors(self._events_folder):
                probe_writable(self._events_folder)
        model.recipe.check_sources(images.train.classes, self._progress)
        _ = model.embedding_width  # this builds the method, which refuses settings that do not suit the backbone
        if plan.steps():  # without training each image is decoded only once, so a separate check would double that
            images.check_readable(self.hardware.ranks, self._progress)

    def _run(self, plan: Plan, folder: BenchFolder, model: LoadedModel) -> None:
        recipe = model.recipe
        seed = recipe.training.seed
        hardware = model.backbone.hardware
        environment = _environment(hardware)
        journal = folder.open_journal(seed, environment, allow_other_precision=self._allows_any_precision)
        log.info("Seed %d, on %s in %s.", seed, hardware.device, hardware.precision)
        for leak in recipe.leaks():
            log.warning("Leak: %s.", leak)
        if journal.has_model():
            saved = Repository(journal.model_folder)
            model = open_model(saved, self.hardware, self._progress, backbone=recipe.model.backbone, shared=True)
            log.info("The run resumes after task %d.", len(model.model.tasks))

        sequence = plan.sequence.for_seed(seed)
        scores = journal.scores
        with self._event_log(folder, seed, sequence) as events, self._list_unreadable_images(plan, folder, seed):

            def report_scores() -> None:
                if events:
                    events.update(scores.matrix, scores.details)
                self._observe(sequence, scores.matrix)

            if events:  # a resumed run first logs the tasks that it has already scored
                events.update(scores.matrix, scores.details)
            model = run_tasks(model, sequence, journal, self._progress, report_scores)
        folder.add_run(self._run_record(model, sequence, journal, environment), model)

    def _run_record(
        self, model: LoadedModel, sequence: TaskSequence, journal: Journal, environment: Environment
    ) -> Run:
        scores = journal.scores
        info = model.state.info()
        descriptions = _describe_tasks(sequence, info["tasks"])
        tasks = [description | scores.details.get(index, {}) for index, description in enumerate(descriptions)]
        right_prompts = tasks[-1].get("right_prompts")
        training_seconds = sum(scores.training_seconds)
        prediction_seconds = sum(scores.prediction_seconds)
        by_vote = accuracies_by_vote(model, sequence, journal, self._progress)
        fields = {
            "seed": model.recipe.training.seed,
            "matrix": scores.matrix,
            "interim_last_row": scores.interim_last_row,
            "right_prompt": fmean(right_prompts) if right_prompts else None,
            "accuracy_with_vote_leak": by_vote.get(True),
            "accuracy_without_vote": by_vote.get(False),
            "right_images": scores.right_images,
            "seconds": training_seconds + prediction_seconds,
            "training_seconds": training_seconds,
            "prediction_seconds": prediction_seconds,
            "parameters": info["parameters"],
            "tasks": tasks,
            "confusions": scores.confusions,
            "environment": environment,
            "environments": journal.machines(),
            "command": self._command,
        }
        return Run.model_validate(fields | sequence.metrics(scores.matrix, scores.interim_last_row))

    @contextmanager
    def _list_unreadable_images(self, plan: Plan, folder: BenchFolder, seed: int) -> Iterator[None]:
        """If the run fails on an unreadable image, raise an error that lists all such images instead.

        The unfinished run is then discarded. Repairing the images changes the data's fingerprint, so the run could not
        be resumed anyway, and it would block the folder.
        """
        try:
            yield
        except DataError:
            try:
                plan.sequence.images.check_readable(self.hardware.ranks, self._progress)
            except DataError as error:
                folder.discard_unfinished(seed)
                raise error from None
            raise

    @contextmanager
    def _event_log(self, folder: BenchFolder, seed: int, sequence: TaskSequence) -> Iterator[EventLog | None]:
        """Yield the run's TensorBoard log, or None if this process writes none."""
        if not (self._events_folder and self.hardware.ranks.is_leader):
            yield None
            return
        with closing(EventLog(self._events_folder / _run_name(folder, seed), sequence)) as events:
            yield events

    def _write_missing_event_log(self, plan: Plan, folder: BenchFolder, seed: int) -> None:
        """If a run finished without a TensorBoard log and one is wanted now, write it from the results."""
        if not self._events_folder:
            return
        results = folder.results()
        if not results or (self._events_folder / _run_name(folder, seed)).exists():
            return
        run = next(run for run in results.runs if run.seed == seed)
        with self._event_log(folder, seed, plan.sequence.for_seed(seed)) as events:
            if events:
                events.update(run.matrix, dict(enumerate(run.tasks)))


def _run_name(folder: BenchFolder, seed: int) -> str:
    return f"{folder.path.resolve().name}/seed-{seed}"


def _describe_tasks(sequence: TaskSequence, model_tasks: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Describe what was learned before each row of the matrix. `model_tasks` are the tasks that `info` lists."""
    if sequence.setting == STREAM_SETTING:  # the model's own tasks are single batches here
        return [
            {"classes": classes, "images": len(task.train)}
            for classes, task in zip(sequence.classes, sequence.tasks, strict=True)
        ]
    omitted = ("training", "attributes")
    tasks = [{key: value for key, value in task.items() if key not in omitted} for task in model_tasks]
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
