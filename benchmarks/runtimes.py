"""Time prediction from files to labels in evergrow, ONNX Runtime and OpenVINO. The two peers need `openvino nncf`.

    python benchmarks/speed.py --runtimes default --steps 1

evergrow runs the saved model's folder, and also its exported ONNX file. The peers run a float32 export of the same
model without token merging, which is the network that their users would have, and each applies its own quantiser.
The contenders are in runtime_contenders.py.
"""

import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from evergrow import Classifier
from evergrow.cli.text import table
from measuring import median_and_range
from workers import Setup, Worker

OURS = ("folder", "file")
JOBS = ("batch", "one")
CALIBRATION_PHOTOS = 4
"""A few are enough, because their number does not change the speed of the quantised model."""

Entry = tuple[str, str]
"""A contender and its precision."""
DEFAULT = "auto"
"""The precision that a contender chooses by itself. OpenVINO's is bfloat16 on a CPU that has it, and else float32."""
ENTRIES: list[Entry] = [
    ("folder", DEFAULT),
    ("folder", "float32"),
    ("file", "int8"),
    ("file", "float32"),
    ("openvino", DEFAULT),
    ("openvino", "int8"),
    ("onnxruntime", "float32"),
    ("onnxruntime", "int8"),
]
REFERENCE = ("openvino", DEFAULT)

Readings = dict[tuple[Entry, str], list[float]]
"""The seconds in all rounds, by entry and job."""


def compare_runtimes(setup: Setup, rounds: int, recipes: list[str], keep: Path | None) -> None:
    """Print a table for each recipe. `keep` is a folder in which the models are kept for the next run."""
    setup = replace(setup, calibration=[str(file) for file in setup.batch_files()[:CALIBRATION_PHOTOS]])
    with tempfile.TemporaryDirectory() as scratch:
        for recipe in recipes:
            own_model, peer_model = prepare_models(keep or Path(scratch), recipe, setup)
            workers = {}
            for name, precision in ENTRIES:
                model = own_model if name in OURS else peer_model
                own_setup = replace(setup, contender=name, precision=precision, model=str(model))
                workers[name, precision] = Worker("runtime_contenders.py", own_setup)
            readings = measure(workers, rounds)
            print("", results_table(recipe, readings, setup.batch), sep="\n", flush=True)
            for worker in workers.values():
                worker.stop()


def prepare_models(root: Path, recipe: str, setup: Setup) -> tuple[Path, Path]:
    """Return the folders of our model and of the peers' model, and write them if they do not exist yet."""
    own_folder = root / recipe
    unmerged_folder = root / f"{recipe}-unmerged"
    if not export_path(own_folder, "int8").exists():
        settings = {"backbone": setup.backbone, "similarity": "none", "epochs": 1} if recipe == "convprompt" else {}
        model = Classifier(recipe, device="cpu", **settings)
        files = setup.batch_files()
        for task in range(4):  # four tasks give ConvPrompt 20 generators
            model.learn(files[2 * task : 2 * task + 2], [f"{task}a", f"{task}b"])
        if model.info()["recipe"].get("merged_share"):
            save_with_exports(model.rebuild(setup.photos, merged_share=0), unmerged_folder)
        save_with_exports(model, own_folder)
    return own_folder, unmerged_folder if unmerged_folder.exists() else own_folder


def save_with_exports(model: Classifier, folder: Path) -> None:
    model.save(folder)
    model.export(export_path(folder, "float32"))
    model.export(export_path(folder, "int8"), int8=True)


def export_path(folder: Path | str, variant: str) -> Path:
    return Path(f"{folder}-{variant}.onnx")


def measure(workers: dict[Entry, Worker], rounds: int) -> Readings:
    readings: Readings = defaultdict(list)
    for _ in range(rounds):
        for job in JOBS:
            for entry, worker in workers.items():
                readings[entry, job].append(worker.run(job))
    return readings


def results_table(recipe: str, readings: Readings, batch: int) -> str:
    def speed_ratio(entry: Entry, job: str) -> str:
        """Compare an entry with the reference within each round."""
        rounds = zip(readings[entry, job], readings[REFERENCE, job], strict=True)
        return median_and_range([reference_seconds / seconds for seconds, reference_seconds in rounds])

    rows = [[recipe, "precision", "images per second", "against OpenVINO's default", "one photo, ms", "against it"]]
    for entry in ENTRIES:
        rates = median_and_range([batch / seconds for seconds in readings[entry, "batch"]], 1)
        latencies = median_and_range([1000 * seconds for seconds in readings[entry, "one"]], 0)
        rows.append([*entry, rates, speed_ratio(entry, "batch"), latencies, speed_ratio(entry, "one")])
    return table(rows, "<<>>>>")
