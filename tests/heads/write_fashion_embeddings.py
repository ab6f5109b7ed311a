"""Writes fashion_embeddings.npz, the real embeddings that test_accuracy.py uses. It downloads the default backbone.

    PYTHONPATH=benchmarks python tests/heads/write_fashion_embeddings.py

The photos come from the demo's sample of Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf. They are under
the MIT licence, whose text is in src/evergrow/demo/fashion_mnist/LICENSE.
"""

from pathlib import Path

import numpy as np

from ablation import embed_data_set
from evergrow import Classifier
from evergrow.demo import open_sample

PHOTOS_PER_CLASS = 24
PATCH_STATISTICS_STEP = 6
"""Only every sixth column of the patch statistics is kept, so that the file stays small."""


def main():
    train, _ = open_sample()
    model = Classifier(device="cpu", precision="float32")
    data = embed_data_set(train.select(per_class=PHOTOS_PER_CLASS), model)

    text_aligned = data.layout.text_aligned(data.photos.embeddings)
    patch_statistics = np.delete(data.photos.embeddings, data.layout.text_columns, axis=1)
    narrow = np.hstack([text_aligned, patch_statistics[:, ::PATCH_STATISTICS_STEP]])
    np.savez_compressed(
        Path(__file__).with_name("fashion_embeddings.npz"),
        embeddings=narrow.astype(np.float16),
        labels=data.photos.classes,
        texts=data.texts.embeddings.astype(np.float16),
        blank=data.texts.blank.astype(np.float16),
        text_scale=data.texts.scale,
    )


if __name__ == "__main__":
    main()
