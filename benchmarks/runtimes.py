"""Prediction from files to labels: evergrow against ONNX Runtime and OpenVINO, which run its float32 export.

The peers get the plain model, which merges no tokens. So does evergrow in the rows that are called plain.
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import torch

from evergrow import Classifier
from evergrow.cli.text import table
from evergrow.research.training.hardware import is_native
from jobs import Setup, Worker, spread

OURS, PEERS = ("folder", "file", "plain"), ("onnxruntime", "openvino")
JOBS = ("batch", "one")
CALIBRATION_PHOTOS = 4
"""Their number does not change the speed of the quantised model."""


def write_model(root: Path, recipe: str, setup: Setup) -> Path:
    """Write a model of four tasks, and its two exports beside it. ConvPrompt gets 20 generators."""
    settings = {"backbone": setup.backbone, "similarity": "none", "epochs": 1} if recipe == "convprompt" else {}
    model, files = Classifier(recipe, device="cpu", **settings), setup.files()
    for task in range(4):
        model.learn(files[2 * task : 2 * task + 2], [f"{task}a", f"{task}b"])
    if model.info()["recipe"].get("merged_share"):
        write_with_exports(model.rebuild(setup.photos, merged_share=0), root / f"{recipe}-plain")
    return write_with_exports(model, root / recipe)


def write_with_exports(model: Classifier, folder: Path) -> Path:
    model.save(folder)
    for precision in "float32", "int8":
        model.export(f"{folder}-{precision}.onnx", int8=precision == "int8")
    return folder


def compare(setup: Setup, rounds: int, recipes: list[str], keep: Path | None) -> None:
    setup = replace(setup, calibration=list(map(str, setup.files()[:CALIBRATION_PHOTOS])))
    every = [(name, precision) for precision in ("float32", "int8") for name in (*OURS, *PEERS)]
    if is_native(torch.bfloat16, torch.device("cpu")):
        every += [("folder", "bfloat16"), ("plain", "bfloat16"), ("openvino", "bfloat16")]
    with tempfile.TemporaryDirectory() as scratch:
        root = keep or Path(scratch)
        for recipe in recipes:
            folder = root / recipe if (root / f"{recipe}-int8.onnx").exists() else write_model(root, recipe, setup)
            plain = twin if (twin := root / f"{recipe}-plain").exists() else folder
            models = dict.fromkeys(OURS, str(folder)) | dict.fromkeys(("plain", *PEERS), str(plain))
            workers = {
                (name, precision): Worker(
                    sys.executable,
                    "runners.py",
                    replace(setup, contender=name, precision=precision, model=models[name]),
                )
                for name, precision in every
                if name != "plain" or plain != folder
            }
            seconds: dict[tuple[str, str, str], list[float]] = defaultdict(list)
            for _ in range(rounds):
                for job in JOBS:
                    for entry, worker in workers.items():
                        seconds[*entry, job].append(worker.run(job))
            print("", report(recipe, list(workers), seconds, setup.batch), sep="\n", flush=True)
            for worker in workers.values():
                worker.process.communicate()


def report(
    recipe: str, entries: list[tuple[str, str]], seconds: dict[tuple[str, str, str], list[float]], batch: int
) -> str:
    def against_peers(name: str, precision: str, job: str) -> str:
        peers = [seconds[peer, precision, job] for peer in PEERS if (peer, precision) in entries]
        rounds = zip(seconds[name, precision, job], *peers, strict=True)
        return spread([min(others) / own for own, *others in rounds]) if name in OURS else ""

    rows = [[recipe, "precision", "images a second", "against the faster peer", "one photo, ms", "against it"]]
    for entry in entries:
        rates = spread([batch / each for each in seconds[*entry, "batch"]], 1)
        waits = spread([1000 * each for each in seconds[*entry, "one"]], 0)
        rows.append([*entry, rates, against_peers(*entry, "batch"), waits, against_peers(*entry, "one")])
    return table(rows, "<<>>>>")
