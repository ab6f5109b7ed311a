"""A benchmark's folder: results.json, each finished run's model, and what an unfinished run needs to go on.

Several processes may run different seeds in one folder. Only rank 0 of a job writes.
"""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from evergrow.errors import SettingsError, first_few
from evergrow.model.loaded import LoadedModel
from evergrow.recipes.recipe import Recipe
from evergrow.research.bench.records import (
    RESULTS_FILE,
    SWEEP_FILE,
    Environment,
    MachineUsage,
    Results,
    Run,
    Scores,
    Setup,
    UnfinishedRun,
)
from evergrow.storage.repository import Repository
from evergrow.utils.files import acquire_lock, explain_write_errors, probe_writable
from evergrow.utils.hardware import Ranks

WORK, STATE, FEATURES = ".work", "state.json", "features"


class BenchFolder:
    def __init__(self, path: Path, setup: Setup, ranks: Ranks) -> None:
        self.path, self.setup, self.ranks = path.expanduser(), setup, ranks

    def results(self) -> Results | None:
        """Refuses a folder that holds a run with other settings, finished or not."""
        return self.ranks.from_leader(self._own_results)

    def finished(self, seed: int) -> bool:
        results = self.results()
        return results is not None and any(run.seed == seed for run in results.runs)

    def check_destination(self, seed: int) -> None:
        if self.ranks.leads:
            with explain_write_errors(self.path / RESULTS_FILE):
                probe_writable(self.path)
            Repository(self._kept_model(seed)).folder.check_destination()

    def running(self, seed: int) -> AbstractContextManager[None]:
        return self._locked(f"seed-{seed}", f"running seed-{seed} in {self.path}")

    def journal(self, seed: int, environment: Environment, any_precision: bool) -> "Journal":
        """Begin a run, or go on with it. In another precision, it goes on from its last finished task."""
        folder, precision = self._work(seed), environment.precision

        def begun() -> UnfinishedRun:
            with self._locked("results"):
                self._own_results()
                if not (state := UnfinishedRun.read(folder / STATE)):
                    shutil.rmtree(folder, ignore_errors=True)
                    state = UnfinishedRun(**dict(self.setup), precision=precision, scores=Scores())
                task = len(state.scores.matrix) + 1
                if not any_precision and (
                    others := {each.precision for each in state.machines_until(task)} - {precision}
                ):
                    raise SettingsError(
                        f"{self.path} holds an unfinished run in {others.pop()}, and this one is in {precision}. "
                        "Give --precision auto, or another folder with --out."
                    )
                if state.precision != precision:
                    for stale in (*folder.glob("task-*"), folder / FEATURES):
                        shutil.rmtree(stale, ignore_errors=True)
                has_work = len(state.scores.training_seconds) == task or (folder / f"task-{task}").exists()
                used = state.machines_until(task if has_work else task - 1)
                earlier = used.pop().tasks if used and used[-1] == environment.usage(used[-1].tasks) else []
                state.environments, state.precision = [*used, environment.usage(sorted({*earlier, task}))], precision
                state.write(folder / STATE)
                return state

        return Journal(folder, self.ranks.from_leader(begun), self.ranks)

    def add(self, run: Run, model: LoadedModel) -> None:
        self.ranks.wait()  # a rank that has failed never gets here
        if self.ranks.leads:
            Repository(self._kept_model(run.seed)).save(model.state_to_save(), overwrite=True)
            with self._locked("results"):
                earlier = self._own_results()
                Results.from_runs(self.setup, [*(earlier.runs if earlier else []), run]).write(self.path / RESULTS_FILE)
                shutil.rmtree(self._work(run.seed), ignore_errors=True)

    def abandon(self, seed: int) -> None:
        if self.ranks.leads:
            with self._locked("results"):
                shutil.rmtree(self._work(seed), ignore_errors=True)

    def _own_results(self) -> Results | None:
        if (self.path / SWEEP_FILE).exists():
            raise SettingsError(f"{self.path} holds a sweep. Choose another folder with --out.")
        results = Results.read(self.path / RESULTS_FILE)
        for held in (results, *map(UnfinishedRun.read, self.path.glob(f"{WORK}/*/{STATE}"))):
            if held and (differences := _completed(held).differences(self.setup)):
                raise SettingsError(
                    f"{self.path} holds {'results' if held is results else 'an unfinished run'} with other settings "
                    f"({first_few(differences, 3)}). Choose another folder with --out."
                )
        return results

    def _work(self, seed: int) -> Path:
        return self.path / WORK / f"seed-{seed}"

    def _kept_model(self, seed: int) -> Path:
        return self.path / f"seed-{seed}"

    @contextmanager
    def _locked(self, name: str, doing: str | None = None) -> Iterator[None]:
        with ExitStack() as held:
            if self.ranks.leads:
                with explain_write_errors(self.path):
                    (self.path / WORK).mkdir(parents=True, exist_ok=True)
                    held.enter_context(acquire_lock(FileLock(self.path / WORK / f"{name}.lock"), doing))
            yield


class Journal:
    """Where a run stands.

    The state is written before the model that it describes, so a kill between the two repeats only the saving.
    """

    def __init__(self, folder: Path, state: UnfinishedRun, ranks: Ranks) -> None:
        self.scores, self.model, self.features = state.scores, folder / "model", folder / FEATURES
        self._folder, self._state, self._ranks = folder, state, ranks

    def holds_model(self) -> bool:
        return self._ranks.from_leader(Repository(self.model).holds_model)

    def checkpoints(self, task: int) -> Path:
        return self._folder / f"task-{task + 1}"

    def learned(self, model: LoadedModel) -> None:
        if self._ranks.leads:
            self._state.write(self._folder / STATE)
            Repository(self.model).save(model.state_to_save(), keep_undo=False)
            for checkpoints in self._folder.glob("task-*"):
                shutil.rmtree(checkpoints, ignore_errors=True)

    def scored(self) -> None:
        self._state.environments[-1].tasks.append(len(self.scores.matrix) + 1)
        if self._ranks.leads:
            self._state.write(self._folder / STATE)

    def environments(self) -> list[MachineUsage]:
        return self._state.machines_until(len(self.scores.matrix))


def _completed(held: Setup) -> Setup:
    """Fill in the settings that a record does not state, as a stored model's are."""
    with suppress(SettingsError):  # such as a plug-in that is not loaded, which is a difference in any case
        return held.model_copy(update={"recipe": Recipe.from_dict(held.recipe).to_dict() | held.recipe})
    return held
