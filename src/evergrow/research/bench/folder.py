"""A benchmark's output folder, which has the results so far and the state of any unfinished runs.

    results.json          the results of all finished runs
    seed-N/               the model of a finished run
    .work/*.lock          one lock per seed, and one for the results
    .work/seed-N/         an unfinished run, which is deleted when the run finishes
        state.json        its settings and its scores so far
        model/            its model after the last learned task
        task-T/           the checkpoints of task T, which is being learned
        features/         the checkpoints of the test images' features

Several processes may run different seeds in one folder at the same time. In a distributed job, only rank 0 writes.
"""

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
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

WORK_FOLDER = ".work"
STATE_FILE = "state.json"


class BenchFolder:
    """The folder for the runs of one setup. A folder with runs of any other setup is refused."""

    def __init__(self, path: Path, setup: Setup, ranks: Ranks) -> None:
        self.path = path.expanduser()
        self._setup = setup
        self._ranks = ranks

    def results(self) -> Results | None:
        """Return the results so far. Raise SettingsError if any run here, finished or not, has other settings."""
        return self._ranks.from_leader(self._read_matching_results)

    def is_finished(self, seed: int) -> bool:
        results = self.results()
        return results is not None and any(run.seed == seed for run in results.runs)

    def check_writable(self, seed: int) -> None:
        """Raise an error now if the results or the model of this seed could not be saved at the end."""
        if self._ranks.is_leader:
            with explain_write_errors(self.path / RESULTS_FILE):
                probe_writable(self.path)
            Repository(self._model_folder(seed)).folder.check_destination()

    def lock_seed(self, seed: int) -> AbstractContextManager[None]:
        """Wait until no other process is running this seed, and keep others from starting it."""
        return self._lock(f"seed-{seed}", f"running seed-{seed} in {self.path}")

    def open_journal(self, seed: int, environment: Environment, allow_other_precision: bool) -> "Journal":
        """Start a run or resume it. If the precision has changed, the run resumes after its last learned task."""
        folder = self._work_folder(seed)

        def prepare_state() -> UnfinishedRun:
            with self._lock("results"):
                self._read_matching_results()  # another process may have claimed the folder since the last check
                state = UnfinishedRun.read(folder / STATE_FILE)
                if not state:
                    shutil.rmtree(folder, ignore_errors=True)
                    state = UnfinishedRun(**dict(self._setup), precision=environment.precision, scores=Scores())
                if not allow_other_precision:
                    self._require_precision(state, environment.precision)
                Journal(folder, state, self._ranks).start_on(environment)
                return state

        return Journal(folder, self._ranks.from_leader(prepare_state), self._ranks)

    def add_run(self, run: Run, model: LoadedModel) -> None:
        """Save a finished run's model and results, and delete its unfinished state."""
        self._ranks.wait()  # a rank that has failed never gets here, so nothing is saved for a failed job
        if not self._ranks.is_leader:
            return
        Repository(self._model_folder(run.seed)).save(model.state_to_save(), overwrite=True)
        with self._lock("results"):
            earlier = self._read_matching_results()
            runs = [*earlier.runs, run] if earlier else [run]
            Results.from_runs(self._setup, runs).write(self.path / RESULTS_FILE)
            shutil.rmtree(self._work_folder(run.seed), ignore_errors=True)

    def discard_unfinished(self, seed: int) -> None:
        if self._ranks.is_leader:
            with self._lock("results"):
                shutil.rmtree(self._work_folder(seed), ignore_errors=True)

    def _read_matching_results(self) -> Results | None:
        if (self.path / SWEEP_FILE).exists():
            raise SettingsError(f"{self.path} contains a sweep. Choose another folder with --out.")
        results = Results.read(self.path / RESULTS_FILE)
        if results:
            self._require_same_setup(results, "results")
        for file in self.path.glob(f"{WORK_FOLDER}/*/{STATE_FILE}"):
            if unfinished := UnfinishedRun.read(file):
                self._require_same_setup(unfinished, "an unfinished run")
        return results

    def _require_same_setup(self, stored: Setup, description: str) -> None:
        differences = _with_default_settings(stored).differences(self._setup)
        if differences:
            raise SettingsError(
                f"{self.path} contains {description} with other settings ({first_few(differences, 3)}). "
                "Choose another folder with --out."
            )

    def _require_precision(self, state: UnfinishedRun, precision: str) -> None:
        current_task = len(state.scores.matrix) + 1
        others = {machine.precision for machine in state.machines_until(current_task)} - {precision}
        if others:
            raise SettingsError(
                f"{self.path} contains an unfinished run in {others.pop()}, but this one is in {precision}. "
                "Use --precision auto, or choose another folder with --out."
            )

    def _work_folder(self, seed: int) -> Path:
        return self.path / WORK_FOLDER / f"seed-{seed}"

    def _model_folder(self, seed: int) -> Path:
        return self.path / f"seed-{seed}"

    @contextmanager
    def _lock(self, name: str, activity: str | None = None) -> Iterator[None]:
        """Take a file lock on rank 0. `activity` tells a waiting user what the lock's owner is doing."""
        with ExitStack() as stack:
            if self._ranks.is_leader:
                with explain_write_errors(self.path):
                    (self.path / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
                    stack.enter_context(acquire_lock(FileLock(self.path / WORK_FOLDER / f"{name}.lock"), activity))
            yield


class Journal:
    """The saved progress of one unfinished run. Tasks are counted from 1.

    Attributes:
        scores: The measurements so far. The runner updates them, and then calls `save_learned` or `save_scored`.
    """

    def __init__(self, folder: Path, state: UnfinishedRun, ranks: Ranks) -> None:
        self.scores = state.scores
        self.model_folder = folder / "model"
        self.features_folder = folder / "features"
        self._folder = folder
        self._state = state
        self._ranks = ranks

    def checkpoint_folder(self, task: int) -> Path:
        return self._folder / f"task-{task}"

    def has_model(self) -> bool:
        return self._ranks.from_leader(Repository(self.model_folder).holds_model)

    def machines(self) -> list[MachineUsage]:
        """Return the machines that worked on the tasks scored so far."""
        return self._state.machines_until(len(self.scores.matrix))

    def start_on(self, environment: Environment) -> None:
        """Record that the run continues on this machine. Only rank 0 calls this."""
        state = self._state
        if state.precision != environment.precision:  # checkpoints from another precision cannot be continued
            self._delete_task_checkpoints()
            shutil.rmtree(self.features_folder, ignore_errors=True)

        # An earlier machine is credited with the current task only if some of its work on that task is kept.
        task = len(self.scores.matrix) + 1
        is_learned = len(self.scores.training_seconds) == task
        has_kept_work = is_learned or self.checkpoint_folder(task).exists()
        machines = state.machines_until(task if has_kept_work else task - 1)

        tasks_here = {task}
        is_same_machine = bool(machines) and machines[-1] == environment.usage(machines[-1].tasks)
        if is_same_machine:
            tasks_here.update(machines.pop().tasks)
        state.environments = [*machines, environment.usage(sorted(tasks_here))]
        state.precision = environment.precision
        state.write(self._folder / STATE_FILE)

    def save_learned(self, model: LoadedModel) -> None:
        """Save the model that has just learned a task.

        The state is written first. After a kill between the two writes, the task is learned again from its checkpoints,
        which are complete, so only the saving is repeated.
        """
        if self._ranks.is_leader:
            self._state.write(self._folder / STATE_FILE)
            Repository(self.model_folder).save(model.state_to_save(), keep_undo=False)
            self._delete_task_checkpoints()

    def save_scored(self) -> None:
        """Save the scores after a new row of the matrix, and record that this machine starts the next task."""
        next_task = len(self.scores.matrix) + 1
        self._state.environments[-1].tasks.append(next_task)
        if self._ranks.is_leader:
            self._state.write(self._folder / STATE_FILE)

    def _delete_task_checkpoints(self) -> None:
        for folder in list(self._folder.glob("task-*")):
            shutil.rmtree(folder, ignore_errors=True)


def _with_default_settings(stored: Setup) -> Setup:
    """Fill in the defaults of any settings that were added to evergrow after a record was written."""
    try:
        defaults = Recipe.from_dict(stored.recipe).to_dict()
    except SettingsError:  # for example a plug-in that is not loaded, which makes the setups differ in any case
        return stored
    return stored.model_copy(update={"recipe": defaults | stored.recipe})
