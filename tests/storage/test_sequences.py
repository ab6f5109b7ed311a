"""Random sequences of changes, against a plain record of what each class was given."""

import tempfile
from collections import Counter
from itertools import count

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from evergrow import Classifier, ModelError
from evergrow.storage.folder import ModelFolder
from evergrow.storage.repository import Repository
from support import COLOURS, FIRST, picture, pictures


def state(model):
    return model._loaded.state.log.stamps, model.predict(picture("red"), top_k=9)


def test_any_sequence_of_learn_save_load_remove_and_undo(tiny, tmp_path):
    starts = count(2, 2)

    class Catalogue(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder = tempfile.mkdtemp(dir=tmp_path)
            self.model, self.photos = (
                tiny("tuned", epochs=1, least_error=0).learn(pictures(FIRST, 2)),
                Counter(FIRST * 2),
            )
            self.model.save(self.folder)
            self.saved = [(state(self.model), self.photos)]
            """What the folder holds, after what it keeps for undo."""
            self.seen = self.model._loaded.state.log.stamps

        @rule(names=st.lists(st.sampled_from(list(COLOURS)), min_size=1, max_size=3, unique=True))
        def learn(self, names):
            self.model.learn(pictures(names, 2, start=next(starts)))
            self.photos = self.photos + Counter(names * 2)

        @precondition(lambda self: len(self.photos) > 1)
        @rule(place=st.integers(0, 6))
        def remove(self, place):
            self.model.remove(name := self.model.classes[place % len(self.photos)])
            self.photos = self.photos - Counter({name: self.photos[name]})

        @rule()
        def save(self):
            (held, _), _ = self.saved[-1]
            if self.model._loaded.state.log.stamps[: len(held)] != held:
                with pytest.raises(ModelError, match="would lose"):
                    self.model.save(self.folder)
                return
            if len(held) < len(self.seen):
                with pytest.raises(ModelError, match="was undone"):
                    self.model.save(self.folder)
                return
            self.model.save(self.folder)
            self.seen = self.model._loaded.state.log.stamps
            if self.model._loaded.state.log.stamps != held:
                self.saved = [*self.saved, (state(self.model), self.photos)]

        @rule()
        def load(self):
            self.model = Classifier.load(self.folder, device="cpu", precision="float32")
            expected, self.photos = self.saved[-1]
            assert state(self.model) == expected
            self.seen = self.model._loaded.state.log.stamps

        @rule()
        def undo(self):
            if len(self.saved) == 1:
                with pytest.raises(ModelError, match="nothing to undo"):
                    Repository(self.folder).undo()
            else:
                Repository(self.folder).undo()
                self.saved.pop()

        @invariant()
        def each_class_has_its_photos_and_the_folder_its_state(self):
            assert dict(zip(self.model.classes, self.model._loaded.model.head.counts, strict=True)) == self.photos
            assert ModelFolder(self.folder).read().log.stamps == self.saved[-1][0][0]

    run_state_machine_as_test(Catalogue, settings=settings(max_examples=20, stateful_step_count=15))
