"""Random sequences of changes, saves, undos and redos, compared with a simple record of what should be where."""

import tempfile
from collections import Counter
from itertools import count
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from evergrow import Classifier, ModelError, Prediction
from evergrow.storage.repository import Repository
from support import COLOURS, CPU_FLOAT32, FIRST, internals, picture, pictures


class SavedState(NamedTuple):
    stamps: list[str]
    predictions: list[Prediction]
    photo_counts: Counter


def stamps_of(model):
    return internals(model).state.log.stamps


def predictions_of(model):
    return model.predict(picture("red"), top_k=9)


def test_any_sequence_of_learn_remove_save_load_undo_and_redo(tiny, tmp_path):
    unused_picture_numbers = count(2, 2)

    class ModelAndFolder(RuleBasedStateMachine):
        """A model in memory, and the folder that it is saved to.

        Attributes:
            photo_counts: The number of photos that each class of the model in memory should have.
            saved: The states that the folder should have, the oldest first.
            undone: The states that the folder can bring back, the next one last.
            stamps_last_seen: The folder's history when the model last loaded or saved it.
        """

        def __init__(self):
            super().__init__()
            self.folder = tempfile.mkdtemp(dir=tmp_path)
            self.model = tiny("tuned", epochs=1, least_error=0).learn(pictures(FIRST, 2))
            self.photo_counts = Counter(FIRST * 2)
            self.model.save(self.folder)
            self.saved = [self.current_state()]
            self.undone = []
            self.stamps_last_seen = stamps_of(self.model)

        def current_state(self):
            return SavedState(stamps_of(self.model), predictions_of(self.model), self.photo_counts.copy())

        @rule(names=st.lists(st.sampled_from(list(COLOURS)), min_size=1, max_size=3, unique=True))
        def learn(self, names):
            self.model.learn(pictures(names, 2, start=next(unused_picture_numbers)))
            self.photo_counts.update(names * 2)

        @precondition(lambda self: len(self.photo_counts) > 1)
        @rule(index=st.integers(0, 6))
        def remove(self, index):
            name = self.model.classes[index % len(self.photo_counts)]
            self.model.remove(name)
            del self.photo_counts[name]

        @rule()
        def save(self):
            folder_stamps = self.saved[-1].stamps
            model_stamps = stamps_of(self.model)
            if model_stamps[: len(folder_stamps)] != folder_stamps:
                with pytest.raises(ModelError, match="would lose"):
                    self.model.save(self.folder)
            elif len(folder_stamps) < len(self.stamps_last_seen):
                with pytest.raises(ModelError, match="was undone"):
                    self.model.save(self.folder)
            else:
                self.model.save(self.folder)
                self.stamps_last_seen = model_stamps
                if model_stamps != folder_stamps:
                    self.saved.append(self.current_state())
                    self.undone = []

        @rule()
        def load(self):
            expected = self.saved[-1]
            self.model = Classifier.load(self.folder, **CPU_FLOAT32)
            assert stamps_of(self.model) == expected.stamps
            assert predictions_of(self.model) == expected.predictions
            self.photo_counts = expected.photo_counts.copy()
            self.stamps_last_seen = expected.stamps

        @rule()
        def undo(self):
            if len(self.saved) == 1:
                with pytest.raises(ModelError, match="nothing to undo"):
                    Repository(self.folder).undo()
            else:
                Repository(self.folder).undo()
                self.undone.append(self.saved.pop())

        @precondition(lambda self: self.undone)
        @rule()
        def redo(self):
            Repository(self.folder).redo()
            self.saved.append(self.undone.pop())

        @invariant()
        def the_head_has_the_right_photo_counts(self):
            head_counts = internals(self.model).model.head.counts
            assert dict(zip(self.model.classes, head_counts, strict=True)) == self.photo_counts

        @invariant()
        def the_folder_has_the_last_saved_state(self):
            assert Repository(self.folder).read().log.stamps == self.saved[-1].stamps

    run_state_machine_as_test(ModelAndFolder, settings=settings(max_examples=20, stateful_step_count=15))
