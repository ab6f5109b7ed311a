"""A benchmark: one run for each seed that its folder does not hold yet."""

import logging
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

import torch

from evergrow.backbones.pretrained import load_pretrained
from evergrow.errors import SettingsError
from evergrow.lab.folder import BenchFolder
from evergrow.lab.plan import Plan
from evergrow.lab.records import Environment, Results, Run
from evergrow.lab.runner import Observer, run
from evergrow.language.encoders import keeping_text_encoders
from evergrow.model.backbone_loader import BackboneLoader
from evergrow.model.model import Model
from evergrow.model.recipe import Recipe
from evergrow.storage.folder import ModelFolder
from evergrow.training.hardware import Hardware, choose_hardware, cpu_name
from evergrow.utils.progress import Progress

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
    _fingerprints: dict[str, str] = field(default_factory=dict)
    _loader: BackboneLoader | None = None
    """The backbone serves the next run too, if its model has the same parts."""

    def __post_init__(self) -> None:
        self.hardware = choose_hardware(self.device, self.precision)

    def __call__(self, plan: Plan, out: Path, seeds: Sequence[int] | None) -> Results:
        recipes, folder = plan.seeded(seeds), self.folder(plan, out)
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
        folder = BenchFolder(out, plan.setup(self._fingerprints[backbone]), plan.recipe.defaults(), ranks)
        results = folder.results()
        held = {run.environment.precision for run in results.runs} if results else set()
        if self.precision.lower() != "auto" and (others := held - {self.hardware.precision}):
            raise SettingsError(f"{out} holds results in {others.pop()}. Choose another folder with --out.")
        return folder

    def run(self, plan: Plan, folder: BenchFolder, recipe: Recipe) -> None:
        """`recipe` is the plan's, with a seed."""
        if folder.finished(recipe.training.seed):
            log.info("Seed %d is finished already.", recipe.training.seed)
            return
        if not self._loader or self._loader.settings != recipe.model:
            self._loader = BackboneLoader(recipe.model, self.hardware, Progress(self.progress))
        with keeping_text_encoders():
            self._run(plan, folder, Model(recipe, self._loader))

    def _run(self, plan: Plan, folder: BenchFolder, model: Model) -> None:
        recipe, progress, images = model.recipe, Progress(self.progress), plan.sequence.images
        seed = recipe.training.seed
        # All that can be refused comes first, so that a folder is tied only to settings that run.
        folder.check_destination(seed)
        recipe.check_sources(images.train.classes, progress)
        _ = model.learner  # it refuses settings that do not suit the backbone
        images.check(self.hardware.ranks, progress)
        with folder.running(seed):
            if folder.finished(seed):  # by the process that this one waited for
                return
            journal = folder.journal(seed, self.hardware.precision)
            log.info("Seed %d, on %s in %s.", seed, self.hardware.device, self.hardware.precision)
            for leak in recipe.leaks():
                log.warning("Leak: %s.", leak)
            if journal.holds_model():
                model = Model.open(
                    ModelFolder(journal.model), recipe.model.backbone, self.hardware, progress, shared=True
                )
                log.info("The run goes on after task %d.", len(model.tasks))
            model, metrics = run(model, plan.sequence.for_seed(seed), self.observe, journal, progress)
            scores, info = journal.scores, model.state.info()
            training, prediction = sum(scores.training_seconds), sum(scores.prediction_seconds)
            unlisted = ("training", "attributes")
            tasks = [
                {key: task[key] for key in task if key not in unlisted} | scores.details.get(number, {})
                for number, task in enumerate(info["tasks"])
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
                "environment": _environment(self.hardware),
                "command": self.command,
            }
            folder.add(Run.model_validate(record | metrics), model)


def _environment(hardware: Hardware) -> Environment:
    return Environment(
        evergrow=version("evergrow"),
        python=platform.python_version(),
        torch=str(torch.__version__),
        transformers=version("transformers"),
        pillow=version("pillow"),
        platform=platform.platform(),
        device=str(hardware.device),
        gpu=torch.cuda.get_device_name(hardware.device) if hardware.device.type == "cuda" else None,
        cpu=cpu_name(),
        cpu_capability=torch.backends.cpu.get_cpu_capability(),
        threads=torch.get_num_threads(),
        ranks=hardware.ranks.size,
        precision=hardware.precision,
    )
