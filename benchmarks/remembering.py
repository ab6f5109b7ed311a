"""SigLIP's features and texts, computed once. The cases of a benchmark see the same photos again and again."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor

from evergrow.backbones.siglip import Siglip
from evergrow.backbones.siglip_text import SiglipText


def key_of(name: str, content: bytes) -> str:
    return hashlib.sha256(name.encode() + content).hexdigest()[:24]


@contextmanager
def remembering(file: Path | None) -> Iterator[None]:
    """With a file, they also serve the next run."""
    kept: dict[str, Tensor] = torch.load(file) if file and file.exists() else {}
    features, embed = Siglip.detailed_features, SiglipText.embed

    def recalled(keys: list[str], compute: Callable[[list[int]], Tensor]) -> Tensor:
        if missing := [row for row, key in enumerate(keys) if key not in kept]:
            kept.update(zip((keys[row] for row in missing), compute(missing).cpu(), strict=True))
        return torch.stack([kept[key] for key in keys])

    def remembered_features(self: Siglip, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        if torch.is_grad_enabled():
            return features(self, pixels, norms)
        name = f"{self.pretraining.name} {self.dtype} {self.is_int8}"
        if not (norms is None or torch.equal(norms, self.norms)):
            name += key_of("", norms.cpu().numpy().tobytes())
        keys = [key_of(name, image.cpu().numpy().tobytes()) for image in pixels]
        return recalled(keys, lambda rows: features(self, pixels[rows], norms)).to(self.device)

    def remembered_texts(self: SiglipText, texts: Sequence[str], cut: bool = False) -> Tensor:
        keys = [key_of(self.repository.name, text.encode()) for text in texts]
        return recalled(keys, lambda rows: embed(self, [texts[row] for row in rows], cut))

    with (
        patch.object(Siglip, "detailed_features", remembered_features),
        patch.object(SiglipText, "embed", remembered_texts),
    ):
        try:
            yield
        finally:
            if file:
                torch.save(kept, file)
