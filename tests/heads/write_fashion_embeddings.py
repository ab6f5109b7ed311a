"""Writes fashion_embeddings.npz, the real embeddings that test_accuracy.py uses. It downloads the default backbone.

    python tests/heads/write_fashion_embeddings.py

The photos come from the demo's sample of Fashion-MNIST, whose licence and credit are in src/evergrow/demo.
"""

from pathlib import Path

import numpy as np

from evergrow import Classifier
from evergrow.demo import open_sample
from evergrow.encoders.class_texts import BLANK, embed_classes, words_for
from evergrow.encoders.layout import EmbeddingLayout
from evergrow.encoders.pretrained import load_pretrained
from evergrow.recipes.recipe import Recipe
from evergrow.utils.reporting import Progress

PHOTOS_PER_CLASS = 24
PATCH_STATISTICS_STEP = 6
"""Only every sixth column of the patch statistics is kept, so that the file stays small."""


def main():
    train, _ = open_sample()
    images = train.select(per_class=PHOTOS_PER_CLASS)
    embeddings = Classifier(device="cpu", precision="float32").embed([images[row] for row in range(len(images))])

    pretrained = load_pretrained(Recipe.open("default").model.backbone, Progress())
    tower = pretrained.pretraining.text_tower
    words = [words_for(name) for name in images.classes]
    texts = embed_classes(tower, [*words, BLANK], pretrained.weights.width, cut=True).astype(np.float16)

    layout = EmbeddingLayout(embeddings.shape[1], texts.shape[1])
    patch_statistics = np.delete(embeddings, layout.text_columns, axis=1)
    narrow = np.hstack([layout.text_aligned(embeddings), patch_statistics[:, ::PATCH_STATISTICS_STEP]])
    np.savez_compressed(
        Path(__file__).with_name("fashion_embeddings.npz"),
        embeddings=narrow.astype(np.float16),
        labels=images.labels,
        texts=texts[:-1],
        blank=texts[-1],
        text_scale=tower.scale,
    )


if __name__ == "__main__":
    main()
