"""A whole job from a cold start: learn five photos a class, and label the test photos.

The peer is the script that a user would write: transformers' SigLIP 2, and scikit-learn's logistic regression.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean

BACKBONE, PER_CLASS, BATCH = "google/siglip2-base-patch16-224", 5, 16


def by_evergrow(taught: list[Path], asked: list[Path], precision: str = "auto") -> list[str | None]:
    from evergrow import Classifier

    model = Classifier(device="cpu", precision=precision).learn(taught, [file.parent.name for file in taught])
    return [best.label for best in model.predict(asked)]


def by_the_usual_script(taught: list[Path], asked: list[Path]) -> list[str]:
    import torch
    from PIL import Image
    from sklearn.linear_model import LogisticRegression
    from transformers import AutoImageProcessor, SiglipVisionModel

    processor, tower = AutoImageProcessor.from_pretrained(BACKBONE), SiglipVisionModel.from_pretrained(BACKBONE)

    @torch.inference_mode()
    def features(files: list[Path]) -> torch.Tensor:
        groups = (
            [Image.open(file).convert("RGB") for file in files[at : at + BATCH]] for at in range(0, len(files), BATCH)
        )
        return torch.cat([tower(**processor(group, return_tensors="pt")).pooler_output for group in groups])

    head = LogisticRegression(max_iter=1000).fit(features(taught), [file.parent.name for file in taught])
    return head.predict(features(asked)).tolist()


CONTENDERS = {
    "evergrow": by_evergrow,
    "evergrow in float32, as a plain install runs": partial(by_evergrow, precision="float32"),
    "script": by_the_usual_script,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--as", nargs=2, dest="role", help=argparse.SUPPRESS)
    given = parser.parse_args()
    classes = [sorted(folder.iterdir()) for folder in sorted(given.data.glob("train/*"))]
    train = [own[at * len(own) // PER_CLASS] for own in classes for at in range(PER_CLASS)]
    test = sorted(given.data.glob("test/*/*"))
    if given.role:
        Path(given.role[1]).write_text(json.dumps(CONTENDERS[given.role[0]](train, test)))
    else:
        from commands import run

        for name in CONTENDERS:
            with tempfile.TemporaryDirectory() as scratch:
                seconds, memory = run(__file__, given.data, "--as", name, out := Path(scratch, "labels.json"))
                answers = zip(json.loads(out.read_text()), test, strict=True)
            right = 100 * fmean(label == file.parent.name for label, file in answers)
            print(f"{name}: {seconds:.0f} s, {memory:.2f} GB, {right:.1f} % right.", flush=True)
