import torch
from torch.testing import assert_close

from evergrow.heads.base import FinishedTask
from evergrow.heads.prototype import PrototypeHead, PrototypeSettings


def test_logits_are_scaled_cosines_to_the_class_means_of_all_tasks():
    head = PrototypeHead(PrototypeSettings(cosine_scale=10), 2)
    batches = [([[6.0, 0], [0, 1]], [0, 1]), ([[0.0, 8]], [0])]  # the means are (3, 4) and (0, 1)
    head.add_task(FinishedTask(2, None, [tuple(map(torch.tensor, batch)) for batch in batches]))
    head.add_task(FinishedTask(1, None, [(torch.tensor([[-5.0, 0]]), torch.tensor([0]))]))
    assert_close(head(torch.tensor([[2.0, 0], [0, 7]])), torch.tensor([[6.0, 0, -10], [8, 10, 0]]))
