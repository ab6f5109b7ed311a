"""A method and a head together: all that a model has learned."""

from collections.abc import Iterator, Sequence

import safetensors.torch
from torch import Tensor, nn

from evergrow.data.batches import check_readable
from evergrow.data.labelled import LabelledImages
from evergrow.errors import DataError
from evergrow.heads.base import FinishedTask, Head, Readout, class_means
from evergrow.methods.base import Method, NewTask, Notes, unprompted
from evergrow.progress import Progress
from evergrow.settings import Settings
from evergrow.storage.manifest import Task
from evergrow.training.loop import TrainingSettings, train
from evergrow.training.seeds import torch_rng
from evergrow.training.vision import Vision


class Learner(nn.Module):
    def __init__(self, method: Method, head: Head) -> None:
        super().__init__()
        self.method = method
        self.head = head

    def learn(
        self,
        vision: Vision,
        data: LabelledImages,
        task: int,
        settings: TrainingSettings,
        method_settings: Settings,
        progress: Progress,
    ) -> Notes:
        """Add a task, counted from 1. An error can leave it half added, so call this on a copy."""
        classes = len(data.classes)
        takes_steps = self.method.trains or self.head.keeps_readout
        if takes_steps:
            if classes == 1:
                raise DataError(
                    f"{data.classes[0]} is the task's only class, and training needs two or more to tell apart. "
                    "Learn it together with another new class. A model made with --recipe fast takes single classes."
                )
            check_readable(data, progress, f"Task {task}, checking")

        def frozen_means() -> Tensor:
            title = f"Task {task}, comparing classes"
            return class_means(vision.labelled_features(unprompted(vision.vit), data, progress, title), classes)

        def final_features() -> Iterator[tuple[Tensor, Tensor]]:
            title = f"Task {task}, measuring classes"
            yield from vision.labelled_features(self.method.encoder(vision.vit), data, progress, title)

        rng = torch_rng(settings.seed, task)
        readout = Readout(vision.vit.width, classes, rng).to(vision.device)
        notes = self.method.add_task(NewTask(data.classes, frozen_means), rng)
        if takes_steps:
            training = self.method.start_training(method_settings)
            train(vision, self.method, training, readout, data, settings, task, progress)
        self.head.add_task(FinishedTask(classes, readout, final_features()))
        self.requires_grad_(False)
        return notes

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in self.state_dict().items()})

    def restore(self, tasks: Sequence[Task], weights: bytes) -> None:
        """Take the state that `to_bytes` gave after `tasks`."""
        for task in tasks:
            self.method.restore_task(len(task.classes), task.notes)
            self.head.restore_task(len(task.classes))
        self.load_state_dict(safetensors.torch.load(weights))
        self.requires_grad_(False)

    def size(self) -> int:
        """The number of learned parameters."""
        return sum(parameter.numel() for parameter in self.parameters())
