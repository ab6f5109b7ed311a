"""The states that one `Classifier` can go back to: those that it has been in, and then those that its folder keeps."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Self

from evergrow.storage.folder import ModelFolder, check_steps
from evergrow.storage.manifest import MOST_UNDO_STEPS
from evergrow.storage.state import State, Summary

MOST_BYTES = 500 * 10**6
"""The earlier states in memory take at most this, but the last one is always kept."""


@dataclass(frozen=True)
class Timeline:
    earlier: tuple[State, ...] = ()
    """The latest is first."""
    folder: ModelFolder | None = None
    """The model was last read from this, or written to it."""
    seen: Mapping[Path, str] = field(default_factory=dict)
    """Each folder had this stamp then."""
    undone: frozenset[str] = frozenset()
    """The states with these stamps were taken back here, so saving may replace them."""

    def after(self, state: State) -> Self:
        states = [replace(state), *self.earlier[: MOST_UNDO_STEPS - 1]]  # the copy has none of the parsed parts
        fitting = sum(size <= MOST_BYTES for size in accumulate(len(each.weights) for each in states))
        return replace(self, earlier=tuple(states[: max(1, fitting)]))

    def with_folder(self, folder: ModelFolder, state: State) -> Self:
        return replace(self, folder=folder, seen={**self.seen, folder.real_path: state.manifest.stamp})

    def summaries(self, state: Summary) -> list[Summary]:
        """Give the present state, and then those before it."""
        states = [state, *self.earlier]
        if self.folder and self.folder.holds_model():
            before = set(states[-1].log.stamps[:-1])
            states += [each for each in self.folder.summaries() if each.manifest.stamp in before]
        return states[: MOST_UNDO_STEPS + 1]

    def back(self, state: State, steps: int) -> tuple[Self, State]:
        check_steps(steps, len(states := self.summaries(state)) - 1, "The model")
        if not isinstance(restored := states[steps], State):
            assert self.folder
            restored = self.folder.state_stamped(restored.manifest.stamp)
        undone = self.undone.union(state.log.stamps[len(restored.log.stamps) :])
        return replace(self, earlier=self.earlier[steps:], undone=undone), restored

    def save(self, state: State, folder: ModelFolder, overwrite: bool, keep_undo: bool) -> Self:
        folder.write(state, overwrite, keep_undo, self.seen.get(folder.real_path), self.undone)
        return replace(self.with_folder(folder, state), earlier=self.earlier if keep_undo else ())
