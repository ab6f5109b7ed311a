import pytest
from hypothesis import given
from hypothesis import strategies as st

from evergrow import DataError, SettingsError
from evergrow.data.sources.opening import open_labelled
from evergrow.research.bench.data_sets import Splits
from evergrow.research.bench.protocols import Protocol, ProtocolImages, open_protocol
from evergrow.research.bench.sequences import class_sequence
from evergrow.utils.reporting import Progress


def fake_images(class_count, per_class=1):
    """Return images that are never decoded, with the labels 0, 1, 2, ... repeated `per_class` times."""
    labels = list(range(class_count)) * per_class
    return open_labelled(range(len(labels)), labels)


def sequence_of(protocol, train, test):
    return class_sequence(ProtocolImages.from_splits(protocol, Splits(train, test)))


@given(st.data())
def test_every_class_is_in_one_task_and_the_tasks_are_nearly_equal(data):
    class_count = data.draw(st.integers(1, 60))
    task_count = data.draw(st.integers(1, class_count))
    images = fake_images(class_count)
    tasks = sequence_of(Protocol("any", tasks=task_count), images, images).classes
    assert [name for task in tasks for name in task] == [str(label) for label in range(class_count)]
    assert len(tasks) == task_count
    assert len(tasks[0]) - len(tasks[-1]) in (0, 1)


def test_a_protocol_takes_the_first_classes_and_images():
    protocol = Protocol("any", tasks=1, classes=2, train_per_class=2, test_per_class=1)
    images = sequence_of(protocol, fake_images(3, 4), fake_images(3, 2)).images
    assert images.train.rows.tolist() == [0, 3, 1, 4]
    assert images.test.rows.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("protocol", "test_classes", "message"),
    [
        (Protocol("any", classes=5), 4, "takes 5 classes"),
        (Protocol("any", train_per_class=2), 4, "fewer than 2 images"),
        (Protocol("any"), 3, "no images of 3"),
        (Protocol("any"), 5, "lacks: 4"),
        (Protocol("any", tasks=5), 4, "cannot make 5 tasks"),
    ],
)
def test_data_that_does_not_fit_the_protocol_is_refused(protocol, test_classes, message):
    with pytest.raises((DataError, SettingsError), match=message):
        sequence_of(protocol, fake_images(4), fake_images(test_classes))


@pytest.mark.parametrize(
    ("name", "classes_per_task", "train_images", "test_images"),
    [("cifar100-mini", 10, 1500, 1000), ("cifar100-tiny", 4, 600, 500)],
)
def test_the_small_protocols_have_their_documented_sizes(reference, name, classes_per_task, train_images, test_images):
    images = open_protocol(name, reference("data/cifar100"), None, Progress())
    tasks = class_sequence(images).classes
    assert len(images.train) == train_images
    assert len(images.test) == test_images
    assert len(tasks[-1]) == classes_per_task
    assert tasks[0][:2] == ["apple", "aquarium_fish"]
