"""EASE's features. Its head is tested in tests/research/heads/test_subspaces.py."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from evergrow import SettingsError
from support import FIRST, SECOND, pictures


def test_a_task_appends_a_subspace_and_leaves_the_earlier_one_unchanged(tiny):
    images, _ = pictures(FIRST, 1)
    model = tiny("ease").learn(pictures(FIRST))
    features_before = model.embed(images)
    features_after = model.learn(pictures(SECOND)).embed(images)

    assert features_after.shape == (2, 64)
    first_subspace, second_subspace = np.split(features_after, 2, axis=1)
    cosines = F.cosine_similarity(torch.tensor(first_subspace), torch.tensor(features_before))
    assert cosines.tolist() == pytest.approx([1, 1])
    assert not np.allclose(first_subspace, second_subspace)


def test_any_head_but_subspaces_is_refused(tiny):
    with pytest.raises(SettingsError, match="Choose the head subspaces"):
        tiny("ease", head="ridge")
