"""However the default model came to its photos and labels, it answers as one that was given just those, at once."""

import tempfile
from itertools import pairwise

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from evergrow import Classifier
from evergrow.model.draft import Draft
from evergrow.storage import example_chunks
from evergrow.storage.repository import Repository
from support import COLOURS, picture

NAMES = list(COLOURS)[:5]
PHOTOS = [picture(colour, number) for colour in NAMES for number in range(4)]
PROBES = [picture(first, 50) // 2 + picture(second, 50) // 2 for first, second in pairwise(NAMES)]
some_photos = st.lists(st.sampled_from(range(len(PHOTOS))), min_size=1, max_size=6, unique=True)
a_name = st.sampled_from(NAMES)


def answers(model):
    predictions = model.predict(PROBES + PHOTOS[::5], top_k=len(NAMES))
    return [{"novelty": best.novelty} | {top.label: top.confidence for top in best.top} for best in predictions]


def test_any_sequence_of_corrections_gives_the_answers_of_the_clean_history(siglip, tmp_path, monkeypatch):
    monkeypatch.setattr(example_chunks, "CHUNK_ROWS", 4)
    monkeypatch.setattr("evergrow.model.examples.CHUNK_ROWS", 4)
    cpu = {"device": "cpu", "precision": "float32"}

    class Catalogue(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder, self.history = tempfile.mkdtemp(dir=tmp_path), [{}]
            """Each state has the label of each photo."""
            self.learn([0, 1, 4, 5], [NAMES[0], NAMES[0], NAMES[1], NAMES[1]])

        @property
        def labels(self):
            return self.history[-1]

        def change(self, labels, make):
            if labels and labels != self.labels:
                with Classifier.edit(self.folder, backbone=siglip, image_size=32, **cpu) as model:
                    make(model)
                self.history.append(labels)

        @rule(photos=some_photos, names=st.lists(a_name, min_size=6, max_size=6))
        def learn(self, photos, names):
            """Photos that are known under another label move. With `again`, a former name starts a new class."""
            given = dict(zip(photos, names, strict=False))
            images, labels = [PHOTOS[at] for at in given], list(given.values())
            self.change(self.labels | given, lambda model: model.learn(images, labels, again=True))

        @rule(photos=some_photos, by_id=st.booleans())
        def forget(self, photos, by_id):
            gone = [list(self.labels)[at % len(self.labels)] for at in photos]
            given = {"example": [ids[at] for at in gone]} if by_id else {"images": [PHOTOS[at] for at in gone]}
            self.change({at: self.labels[at] for at in self.labels if at not in gone}, lambda m: m.forget(**given))

        @rule(place=st.integers(0, 9), into=a_name)
        def merge_or_rename(self, place, into):
            name, is_known = self.a_class(place), into in self.labels.values()
            labels = {at: into if own == name else own for at, own in self.labels.items()}
            self.change(labels, lambda model: model.merge(name, into=into) if is_known else model.rename(name, into))

        @rule(place=st.integers(0, 9))
        def remove(self, place):
            name = self.a_class(place)
            self.change({at: own for at, own in self.labels.items() if own != name}, lambda model: model.remove(name))

        @precondition(lambda self: len(self.history) > 2)
        @rule(in_python=st.booleans())
        def undo(self, in_python):
            if in_python:
                Classifier.load(self.folder, **cpu).undo().save(self.folder)
            else:
                Repository(self.folder).undo()
            self.history.pop()

        def a_class(self, place):
            return list(self.labels.values())[place % len(self.labels)]

        @invariant()
        def it_answers_as_the_clean_one(self):
            """A merged class keeps its parts, so the clean one is told which class each of its photos came from."""
            clean = Classifier(backbone=siglip, image_size=32, **cpu)
            clean.learn([PHOTOS[at] for at in self.labels], list(self.labels.values()))
            with Classifier.edit(self.folder, **cpu) as model:
                draft = Draft(clean._loaded)
                draft.examples = draft.examples.with_merged_from(model._loaded.examples.merged_from)
                clean._predictor = draft.finish(None)
                assert {each.example: each.label for each in model.examples()} == {
                    ids[at]: name for at, name in self.labels.items()
                }
                assert answers(model) == [pytest.approx(row, abs=2e-3) for row in answers(clean)]

    every = Classifier(backbone=siglip, image_size=32, **cpu).learn(PHOTOS, label="any")
    ids = [each.example for each in every.examples()]
    run_state_machine_as_test(Catalogue, settings=settings(max_examples=12, stateful_step_count=14))
