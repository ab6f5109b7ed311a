"""evergrow against its baselines and the hardware's ceiling, on ViT-B/16 at 224 px.

Each round times every contender once. A ratio is taken within a round, so that a machine's slow minute hits both sides.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import torch

from ceiling import OURS, step_flops
from evergrow.cli.text import table
from evergrow.encoders.hardware import choose_hardware, cpu_name
from evergrow.research.bench.protocols import VIT_S
from evergrow.utils.hardware import Hardware
from jobs import Setup, Worker, spread
from photos import write_photos
from runtimes import compare

Readings = dict[tuple[str, str], list[float]]
"""For each contender and job, what each round gave."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=2, help="timed training steps a round; use 50 on a GPU")
    parser.add_argument("--backbone", default="google/vit-base-patch16-224-in21k", help="any ViT-B/16")
    parser.add_argument("--small", action="store_true", help="time the methods alone, as on cifar100-small")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--avalanche", metavar="PYTHON", help="the Python of an environment with avalanche-lib")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="these contenders alone, such as l2p avalanche")
    parser.add_argument(
        "--runtimes", nargs="+", metavar="RECIPE", help="time ONNX Runtime and OpenVINO on these instead"
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the models of --runtimes for the next run")
    given = parser.parse_args()
    hardware = choose_hardware(given.device, given.precision)
    with tempfile.TemporaryDirectory() as photos:
        setup = Setup(given.backbone, photos, given.batch, given.steps, hardware.device, hardware.precision)
        write_photos(Path(photos), (setup.warm_up + setup.steps) * setup.batch)
        if given.small:
            setup = replace(setup, backbone=VIT_S, width=384, image_size=128)
            given.only = given.only or [name for name in OURS if name != "tuned"]
        if given.runtimes:
            print(describe(hardware), f"Median of {given.rounds} rounds (least to most).", sep="\n")
            compare(setup, given.rounds, given.runtimes, given.keep)
            return
        workers, readings = measure(setup, given.rounds, given.avalanche, given.only)
    print(describe(hardware), f"Batch {given.batch}. Median of {given.rounds} rounds (least to most).", sep="\n")
    print("", times(workers, readings, setup), "", ratios(readings), sep="\n")


def measure(
    setup: Setup, rounds: int, avalanche: str | None, only: list[str] | None
) -> tuple[dict[str, Worker], Readings]:
    def worker(name: str) -> Worker:
        if name == "avalanche" and avalanche:
            return Worker(avalanche, "avalanche_l2p.py", setup)
        contender, _, generators = name.partition(" ")
        return Worker(
            sys.executable, "contenders.py", replace(setup, contender=contender, generators=int(generators or 20))
        )

    # Those that are compared stand side by side.
    order = [("plain", "train"), ("convprompt", "train"), ("products", "rate"), ("convprompt", "predict")]
    order += [("stock", "predict"), ("convprompt 5", "train"), ("convprompt 50", "train")]
    order += [("avalanche", "train")] if avalanche else []
    order += [(name, job) for name in OURS for job in ("train", "predict")]
    order = [(name, job) for name, job in order if not only or name in (*only, "products")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        workers = dict(zip(dict(order), pool.map(worker, dict(order)), strict=True))
    readings: Readings = {key: [] for key in order}
    for number in range(rounds):
        print(f"Round {number + 1} of {rounds}", file=sys.stderr, flush=True)
        for (name, job), values in readings.items():
            values.append(workers[name].run(job))
    return workers, readings


def times(workers: dict[str, Worker], readings: Readings, setup: Setup) -> str:
    rate = max(readings["products", "rate"])
    rows = [["", "training step, ms", "share of the ceiling, %", "prediction, ms", "peak memory, GB"]]
    for name in sorted((name for name in workers if name != "products"), key=lambda name: name not in OURS):
        steps, predictions = (readings.get((name, job), []) for job in ("train", "predict"))
        flops = name in OURS and step_flops(name, setup.batch, setup.width, setup.patches)
        shares = [100 * flops / rate / step for step in steps if flops]
        step, prediction = (spread([1000 * each for each in seconds], 1) for seconds in (steps, predictions))
        rows.append([name, step, spread(shares, 0), prediction, f"{workers[name].peak_bytes / 1e9:.2f}"])
    rates = spread([each / 1e9 for each in readings["products", "rate"]], 0)
    return f"{table(rows, '<>>>>')}\n\nThe best matrix product, GFLOP/s: {rates}. The ceiling takes the most."


def ratios(readings: Readings) -> str:
    pairs = {
        "ConvPrompt training at 20 generators, speed against plain": ("plain", "convprompt", "train"),
        "ConvPrompt prediction, speed against stock transformers": ("stock", "convprompt", "predict"),
        "A step at 50 generators, time against one at 5": ("convprompt 50", "convprompt 5", "train"),
        "L2P training, speed against Avalanche": ("avalanche", "l2p", "train"),
    }
    rows = []
    for title, (over, under, job) in pairs.items():
        values = [a / b for a, b in zip(readings.get((over, job), []), readings.get((under, job), []), strict=False)]
        rows.append([title, spread(values) or "not run"])
    return table(rows, "<>")


def describe(hardware: Hardware) -> str:
    cpu = f"{cpu_name()}, {torch.backends.cpu.get_cpu_capability()}"
    gpu = f"{torch.cuda.get_device_name(hardware.device)}; " if hardware.device.startswith("cuda") else ""
    return f"{gpu}{cpu}, {torch.get_num_threads()} threads, {hardware.precision}, torch {torch.__version__}."


if __name__ == "__main__":
    main()
