import torch
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow.research.methods.coda import Coda, CodaSettings
from support import assert_same_with_gradients, noise, open_backbone, plain_vit

SETTINGS = CodaSettings(blocks=2, components=3)


def with_two_tasks(vit):
    rng = torch.Generator().manual_seed(0)
    method = Coda(SETTINGS, vit, rng)
    for _ in range(2):
        method.add_task(None, SETTINGS, rng)
    return method


def test_equals_the_equations_image_by_image(backbone):
    vit, pixels = open_backbone(backbone), noise(3, 3, 32, 32)
    method = with_two_tasks(vit)
    for parameter in method.parameters():
        parameter.data *= 9

    def plain(image):
        query = plain_vit(vit, image)[0]

        def prefix(block, side, head, _):
            if block >= 2:
                return None
            rows = sum(
                F.cosine_similarity(query * method.attention[task][block, m], method.keys[task][block, m], dim=0)
                * method.prompts[task][block, m].view(8, 32)
                for task in range(2)
                for m in range(3)
            )
            return rows[4 * side : 4 * side + 4, 16 * head : 16 * head + 16]

        return plain_vit(vit, image, prefix)[0]

    step = method.start_training(vit, SETTINGS).step(pixels)
    assert_same_with_gradients(step.features, torch.stack(list(map(plain, pixels))), list(method.parameters()))
    assert torch.equal(step.keys[0], method.keys[1].flatten(0, 1))


def test_components_start_orthonormal_within_each_block(backbone):
    method = with_two_tasks(open_backbone(backbone))
    for tasks in (method.prompts, method.keys, method.attention):
        vectors = torch.cat(list(tasks), dim=1)
        assert_close(vectors @ vectors.mT, torch.eye(6).expand(2, 6, 6))
