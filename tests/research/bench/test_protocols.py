import pytest
from hypothesis import given
from hypothesis import strategies as st

from evergrow import DataError, SettingsError
from evergrow.data.sources.opening import open_labelled
from evergrow.research.bench.data_sets import Splits
from evergrow.research.bench.protocols import Protocol, ProtocolImages, open_protocol
from evergrow.utils.progress import Progress


def numbered(classes, each=1):
    return open_labelled(range(classes * each), list(range(classes)) * each)


def split(protocol, train, test):
    return ProtocolImages.of(protocol, Splits(train, test)).sequence()


@given(st.integers(1, 60).flatmap(lambda classes: st.tuples(st.just(classes), st.integers(1, classes))))
def test_every_class_is_in_one_task_and_tasks_are_nearly_equal(counts):
    classes, count = counts
    tasks = split(Protocol("any", count), numbered(classes), numbered(classes)).classes
    assert [name for task in tasks for name in task] == list(map(str, range(classes)))
    assert len(tasks) == count
    assert len(tasks[0]) - len(tasks[-1]) in (0, 1)


def test_a_protocol_takes_the_first_classes_and_images():
    chosen = split(Protocol("any", 1, 2, 2, 1), numbered(3, 4), numbered(3, 2)).images
    assert (chosen.train.rows.tolist(), chosen.test.rows.tolist()) == ([0, 3, 1, 4], [0, 1])


@pytest.mark.parametrize(
    ("protocol", "test_classes", "message"),
    [
        (Protocol("any", classes=5), 4, "takes 5 classes"),
        (Protocol("any", train_per_class=2), 4, "fewer than 2 images"),
        (Protocol("any"), 3, "no images of 3"),
        (Protocol("any"), 5, "lacks: 4"),
        (Protocol("any", 5), 4, "cannot make 5 tasks"),
    ],
)
def test_data_that_does_not_fit_is_refused(protocol, test_classes, message):
    with pytest.raises((DataError, SettingsError), match=message):
        split(protocol, numbered(4), numbered(test_classes))


@pytest.mark.parametrize(("name", "sizes"), [("cifar100-mini", (10, 1500, 1000)), ("cifar100-tiny", (4, 600, 500))])
def test_the_small_protocols_on_cifar(reference, name, sizes):
    chosen = open_protocol(name, reference("data/cifar100"), None, Progress()).sequence()
    assert (len(chosen.classes[-1]), len(chosen.images.train), len(chosen.images.test)) == sizes
    assert chosen.classes[0][:2] == ["apple", "aquarium_fish"]
