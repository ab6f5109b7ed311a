"""Time a whole job from a cold start: learn five photos per class, and label the test photos.

    python benchmarks/whole_job.py grocery

evergrow is compared with the script that a user would otherwise write, which takes transformers' SigLIP 2 and
scikit-learn's logistic regression. Each contender runs in a new process and imports its own libraries, so that the
imports count towards its time and memory.
"""

import argparse
import json
import tempfile
from pathlib import Path

BACKBONE = "google/siglip2-base-patch16-224"
PHOTOS_PER_CLASS = 5
BATCH_SIZE = 16


def label_with_evergrow(taught: list[Path], labels: list[str], test_files: list[Path]) -> list[str | None]:
    from evergrow import Classifier

    model = Classifier(device="cpu").learn(taught, labels)
    return [prediction.label for prediction in model.predict(test_files)]


def label_with_usual_script(taught: list[Path], labels: list[str], test_files: list[Path]) -> list[str]:
    import torch
    from PIL import Image
    from sklearn.linear_model import LogisticRegression
    from transformers import AutoImageProcessor, SiglipVisionModel

    processor = AutoImageProcessor.from_pretrained(BACKBONE)
    backbone = SiglipVisionModel.from_pretrained(BACKBONE)

    @torch.inference_mode()
    def embed(files: list[Path]) -> torch.Tensor:
        embeddings = []
        for start in range(0, len(files), BATCH_SIZE):
            images = [Image.open(file).convert("RGB") for file in files[start : start + BATCH_SIZE]]
            embeddings.append(backbone(**processor(images, return_tensors="pt")).pooler_output)
        return torch.cat(embeddings)

    head = LogisticRegression(max_iter=1000).fit(embed(taught), labels)
    return head.predict(embed(test_files)).tolist()


CONTENDERS = {"evergrow": label_with_evergrow, "script": label_with_usual_script}


def run_contender(name: str, data: Path, out: Path) -> None:
    """Do the job in this process, and write the predicted labels to `out`."""
    taught = []
    for class_folder in sorted(data.glob("train/*")):
        files = sorted(class_folder.iterdir())
        taught += [files[index * len(files) // PHOTOS_PER_CLASS] for index in range(PHOTOS_PER_CLASS)]
    labels = [file.parent.name for file in taught]
    out.write_text(json.dumps(CONTENDERS[name](taught, labels, list_test_files(data))))


def list_test_files(data: Path) -> list[Path]:
    return sorted(data.glob("test/*/*"))


def compare_contenders(data: Path) -> None:
    from measuring import folder_labels, percent_equal, run_python  # this imports PyTorch, which a contender must not

    for name in CONTENDERS:
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "labels.json")
            usage = run_python(__file__, data, "--contender", name, "--out", out)
            accuracy = percent_equal(json.loads(out.read_text()), folder_labels(list_test_files(data)))
        print(f"{name}: {usage.seconds:.0f} s, {usage.peak_gigabytes:.2f} GB, {accuracy:.1f} % right.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with train/ and test/")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    parser.add_argument("--out", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contender:
        run_contender(options.contender, options.data, options.out)
    else:
        compare_contenders(options.data)


if __name__ == "__main__":
    main()
