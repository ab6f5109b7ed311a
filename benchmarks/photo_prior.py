"""Measures the photo prior of the default backbone, and writes it into the package.

    python benchmarks/photo_prior.py colour grey

The folders should hold a few hundred photos of varied subjects at about 224 px, some of them in greyscale. Each photo
is encoded as it is, and after each kind of change below. Only statistics of the embeddings are kept. After writing a
new prior, increase `HEAD_VERSION`, so that stored models take it up.
"""

import argparse
import io
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image, ImageFilter

from embedding_cache import cache_embeddings
from evergrow import Classifier
from evergrow.data.sources.trees import images_under
from evergrow.heads.photo_prior import PACKAGED_FILE, PhotoPrior

DIRECTIONS = 128
PROBE_RIDGE = 1.0


def from_array(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


def saved_as(photo: Image.Image, file_format: str, quality: float) -> Image.Image:
    file = io.BytesIO()
    photo.save(file, file_format, quality=int(quality))
    return Image.open(file).convert("RGB")


def noisy(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Add noise in colour or in brightness alone, and sometimes compress the result as a camera would."""
    pixels = np.asarray(photo, np.float32)
    level = rng.uniform(3, 16)
    shape = pixels.shape if rng.random() < 0.6 else (photo.height, photo.width, 1)
    result = from_array(pixels + rng.normal(0, level, shape))
    return saved_as(result, "JPEG", rng.uniform(60, 95)) if rng.random() < 0.5 else result


def compressed(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    if rng.random() < 0.25:
        return saved_as(photo, "WEBP", rng.uniform(5, 50))
    return saved_as(photo, "JPEG", rng.uniform(15, 60))


def blurred(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Blur a photo as poor focus, a low resolution or motion would."""
    choice = rng.random()
    if choice < 0.5:
        return photo.filter(ImageFilter.GaussianBlur(rng.uniform(0.6, 2.2)))
    if choice < 0.8:
        scale = rng.uniform(0.25, 0.7)
        small = photo.resize((int(photo.width * scale), int(photo.height * scale)), Image.Resampling.BILINEAR)
        return small.resize(photo.size, Image.Resampling.BICUBIC)

    length = int(rng.integers(3, 10))
    angle = rng.uniform(0, np.pi)
    padded = np.pad(np.asarray(photo, np.float32), ((length, length), (length, length), (0, 0)), "edge")
    shifted = []
    for step in np.arange(length) - length // 2:
        top = length + round(step * np.sin(angle))
        left = length + round(step * np.cos(angle))
        shifted.append(padded[top : top + photo.height, left : left + photo.width])
    return from_array(np.mean(shifted, axis=0))


def relit(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Change the exposure, the white balance and the contrast, and sometimes add haze."""
    warmth = rng.uniform(-0.25, 0.4)
    gains = np.exp(rng.uniform(-0.9, 0.3)) * np.exp([warmth, rng.normal(0, 0.04), -warmth])
    gamma = np.exp(rng.normal(0, 0.2))
    haze = rng.uniform(0, 15) * (rng.random() < 0.3)
    return from_array(255 * (np.asarray(photo, np.float32) / 255) ** gamma * gains + haze)


def with_several_faults(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    for change in relit, blurred, noisy:
        if rng.random() < 0.6:
            photo = Image.blend(photo, change(photo, rng), rng.uniform(0.4, 1))
    return saved_as(photo, "JPEG", rng.uniform(30, 80)) if rng.random() < 0.6 else photo


def reframed(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Crop a photo, and sometimes tilt or mirror it."""
    side = rng.uniform(0.55, 0.9)
    left, top = rng.uniform(0, 1 - side, 2)
    if side < 0.75:
        photo = photo.rotate(rng.normal(0, 8), Image.Resampling.BICUBIC)
    box = (left * photo.width, top * photo.height, (left + side) * photo.width, (top + side) * photo.height)
    photo = photo.resize(photo.size, Image.Resampling.BICUBIC, box)
    return photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else photo


CHANGES = [noisy, compressed, blurred, relit, with_several_faults, reframed]


def embed_views(model: Classifier, folder: Path) -> np.ndarray:
    """Embed a folder's photos as they are, and after each of `CHANGES`, (1 + changes, photos, width)."""
    rng = np.random.default_rng(2)
    photos = [Image.open(file).convert("RGB") for file in sorted(images_under(folder))]
    views = [model.embed([change(photo, rng) for photo in photos]) for change in CHANGES]
    return np.stack([model.embed(photos), *views])


def measure_prior(embeddings: np.ndarray) -> PhotoPrior:
    clean, *faulty, mixed, moved = embeddings
    covariance = 0
    for views in [*faulty, mixed], [moved]:
        movements = np.vstack([view - clean for view in views])
        covariance += movements.T @ movements / len(movements)
    variances, directions = np.linalg.eigh(covariance)
    main_directions = np.argsort(-variances)[:DIRECTIONS]
    probes = fit_probes(clean, moved, faulty)
    return PhotoPrior(clean.mean(0), directions.T[main_directions], variances[main_directions], probes)


def fit_probes(clean: np.ndarray, moved: np.ndarray, faulty: list[np.ndarray]) -> np.ndarray:
    """Fit a ridge regression per fault, from an embedding to the distance that this fault has moved it."""
    embeddings = np.vstack([clean, moved, *faulty])
    targets = [np.zeros((2 * len(clean), len(faulty)))]
    for one_hot, view in zip(np.eye(len(faulty)), faulty, strict=True):
        targets.append(np.linalg.norm(view - clean, axis=1, keepdims=True) * one_hot)
    centred = embeddings - embeddings.mean(0)
    products = centred.T @ centred + PROBE_RIDGE * np.eye(centred.shape[1])
    return np.linalg.solve(products, centred.T @ np.vstack(targets)).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path, nargs="+", help="folders of photos")
    parser.add_argument("--cache", type=Path, help="a file that keeps the embeddings for later runs")
    arguments = parser.parse_args()

    model = Classifier(precision="float32", progress=True)
    with cache_embeddings(arguments.cache):
        embeddings = np.concatenate([embed_views(model, folder) for folder in arguments.photos], axis=1)
    prior = measure_prior(embeddings)
    tensors = {name: np.ascontiguousarray(array, np.float16) for name, array in prior._asdict().items()}
    backbone = model.add("photo").info()["backbone"]["fingerprint"]
    PACKAGED_FILE.write_bytes(safetensors.numpy.save(tensors, metadata={"backbone": backbone}))
    print(f"Wrote {PACKAGED_FILE}, from {embeddings.shape[1]} photos.")


if __name__ == "__main__":
    main()
