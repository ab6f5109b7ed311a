"""After any sequence of corrections, the default model answers like one that learned the final labels in one task."""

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
from support import COLOURS, CPU_FLOAT32, confidences_by_label, internals, picture, replace_internals

NAMES = list(COLOURS)[:5]
PHOTOS = [picture(colour, number) for colour in NAMES for number in range(4)]
MIXED_PHOTOS = [picture(first, 50) // 2 + picture(second, 50) // 2 for first, second in pairwise(NAMES)]

photo_indices = st.lists(st.sampled_from(range(len(PHOTOS))), min_size=1, max_size=6, unique=True)
class_names = st.sampled_from(NAMES)


def answers(model):
    predictions = model.predict(MIXED_PHOTOS + PHOTOS[::5], top_k=len(NAMES))
    return [{"novelty": prediction.novelty, **confidences_by_label(prediction)} for prediction in predictions]


def copy_merge_record(source, target):
    """Tell `target` which class each photo had before a merge. A merged class keeps those classes as subclusters."""
    draft = Draft(internals(target))
    draft.examples = draft.examples.with_merged_from(internals(source).examples.merged_from)
    replace_internals(target, draft.finish(None))


def test_any_sequence_of_corrections_equals_learning_the_final_labels(siglip, tmp_path, monkeypatch):
    # With small chunks, the corrections cross chunk boundaries.
    monkeypatch.setattr(example_chunks, "CHUNK_ROWS", 4)
    monkeypatch.setattr("evergrow.model.examples.CHUNK_ROWS", 4)
    arguments = {"backbone": siglip, "image_size": 32, **CPU_FLOAT32}
    all_examples = Classifier(**arguments).learn(PHOTOS, label="any").examples()
    example_ids = [example.example for example in all_examples]

    class CorrectedModel(RuleBasedStateMachine):
        """A stored model. For each of its states, `history` has the label of each learned photo by its index."""

        def __init__(self):
            super().__init__()
            self.folder = tempfile.mkdtemp(dir=tmp_path)
            self.history = [{}]
            self.learn([0, 1, 4, 5], [NAMES[0], NAMES[0], NAMES[1], NAMES[1]])

        @property
        def labels(self):
            return self.history[-1]

        def pick_class(self, choice):
            return list(self.labels.values())[choice % len(self.labels)]

        def apply(self, change, new_labels):
            """Make a change, unless it would leave the model empty or would change nothing."""
            if new_labels and new_labels != self.labels:
                with Classifier.edit(self.folder, **arguments) as model:
                    change(model)
                self.history.append(new_labels)

        @rule(photos=photo_indices, names=st.lists(class_names, min_size=6, max_size=6))
        def learn(self, photos, names):
            """Photos that are known under another label move. With `again`, a former name starts a new class."""
            images = [PHOTOS[index] for index in photos]
            labels = names[: len(photos)]
            new_labels = self.labels | dict(zip(photos, labels, strict=True))
            self.apply(lambda model: model.learn(images, labels, again=True), new_labels)

        @rule(choices=photo_indices, by_id=st.booleans())
        def forget(self, choices, by_id):
            learned = list(self.labels)
            photos = [learned[choice % len(learned)] for choice in choices]
            new_labels = {index: label for index, label in self.labels.items() if index not in photos}
            if by_id:
                self.apply(lambda model: model.forget(example=[example_ids[index] for index in photos]), new_labels)
            else:
                self.apply(lambda model: model.forget([PHOTOS[index] for index in photos]), new_labels)

        @rule(choice=st.integers(0, 9), into=class_names)
        def merge_or_rename(self, choice, into):
            name = self.pick_class(choice)
            new_labels = {index: into if label == name else label for index, label in self.labels.items()}
            if into in self.labels.values():
                self.apply(lambda model: model.merge(name, into=into), new_labels)
            else:
                self.apply(lambda model: model.rename(name, into), new_labels)

        @rule(choice=st.integers(0, 9))
        def remove(self, choice):
            name = self.pick_class(choice)
            new_labels = {index: label for index, label in self.labels.items() if label != name}
            self.apply(lambda model: model.remove(name), new_labels)

        @precondition(lambda self: len(self.history) > 2)
        @rule(in_memory=st.booleans())
        def undo(self, in_memory):
            if in_memory:
                Classifier.load(self.folder, **CPU_FLOAT32).undo().save(self.folder)
            else:
                Repository(self.folder).undo()
            self.history.pop()

        @invariant()
        def it_answers_like_a_model_that_was_never_corrected(self):
            expected = Classifier(**arguments)
            expected.learn([PHOTOS[index] for index in self.labels], list(self.labels.values()))
            expected_labels = {example_ids[index]: label for index, label in self.labels.items()}
            with Classifier.edit(self.folder, **CPU_FLOAT32) as model:  # unlike `load`, this reuses the backbone
                copy_merge_record(model, expected)
                assert {example.example: example.label for example in model.examples()} == expected_labels
                assert answers(model) == [pytest.approx(row, abs=2e-3) for row in answers(expected)]

    run_state_machine_as_test(CorrectedModel, settings=settings(max_examples=12, stateful_step_count=14))
