"""Compare the locators with anomalib's PatchCore and AnomalyDINO, and with DETR as it comes.

    python benchmarks/locating_peers.py SCENES anomalies
    python benchmarks/locating_peers.py SCENES detr

Run it in an environment of its own, which has evergrow and anomalib. A whole job is to learn the good photos of the
training part and then to score all test photos. It is timed from the start of its processes to their end.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from evergrow.data.images.batches import in_groups
from evergrow.locate.overlap import Detections, Ranking
from evergrow.model.answers import auroc

PEERS = ("Patchcore", "AnomalyDINO")
BATCH_SIZE = 8


def run_anomalib(name, folder):
    """Print each test photo's score. This calls the model directly, which is faster than anomalib's own `Engine`."""
    import torch
    from anomalib import models
    from torchvision.transforms.v2.functional import to_dtype, to_image

    module = getattr(models, name)()

    def batches(files):
        for group in in_groups(files, BATCH_SIZE):
            images = (to_dtype(to_image(Image.open(file).convert("RGB")), scale=True) for file in group)
            yield torch.stack([module.pre_processor.transform(image) for image in images])

    test_files = sorted(folder.glob("test/*/*"))
    with torch.no_grad():
        module.model.train()
        for batch in batches(sorted(folder.glob("train/good/*"))):
            module.model(batch)
        module.fit()
        module.model.eval()
        scores = torch.cat([module.model(batch).pred_score.flatten() for batch in batches(test_files)])
    for file, score in zip(test_files, scores.tolist(), strict=True):
        print(json.dumps({"path": str(file), "anomaly": score}))


def measure_job(name, folder, commands):
    started = time.perf_counter()
    for command in commands:
        output = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True, check=True).stdout
    seconds = time.perf_counter() - started
    scores = {Path(row["path"]): row["anomaly"] for row in map(json.loads, output.splitlines())}
    good = [score for path, score in scores.items() if path.parent.name == "good"]
    faulty = [score for path, score in scores.items() if path.parent.name != "good"]
    print(f"{folder.name}, {name}: AUROC {auroc(good, faulty):.1%}, {seconds:.1f} s", flush=True)


def compare_anomalies(folder):
    with tempfile.TemporaryDirectory() as model:
        learn = ["-m", "evergrow", "learn", model, folder / "train/good", "--label", "good", "--normal"]
        predict = ["-m", "evergrow", "predict", model, folder / "test", "--find", "--format", "jsonl"]
        measure_job("evergrow", folder, [learn, predict])
    for name in PEERS:
        measure_job(name, folder, [[__file__, folder, name]])


def measure_detr(folder):
    """DETR knows only COCO's classes, so every box counts with its highest score, whatever the class."""
    from transformers import pipeline

    detector = pipeline("object-detection", "facebook/detr-resnet-50")
    coco = json.loads((folder / "annotations.json").read_text())
    photos = []
    for image in coco["images"]:
        found = detector(str(folder / image["file_name"]), threshold=0)
        boxes = np.array([[one["box"][edge] for edge in ("xmin", "ymin", "xmax", "ymax")] for one in found], float)
        true = np.array([one["bbox"] for one in coco["annotations"] if one["image_id"] == image["id"]], float)
        true[:, 2:] += true[:, :2]
        photos.append((Detections(boxes, np.array([one["score"] for one in found])).best_first(), true))
    print(f"{folder.parent.name}, DETR: AP50 {Ranking.of(photos).average_precision():.1%}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("job", choices=["anomalies", "detr", *PEERS], help="a peer's name is for internal use")
    arguments = parser.parse_args()
    if arguments.job in PEERS:
        run_anomalib(arguments.job, arguments.scenes)
    elif arguments.job == "detr":
        for part in "shelves/untaught", "blood/test":
            measure_detr(arguments.scenes / part)
    else:
        for name in "tiles", "circuits":
            compare_anomalies(arguments.scenes / name)


if __name__ == "__main__":
    main()
