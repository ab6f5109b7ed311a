"""Time the papers' methods against their baselines and against the hardware's ceiling, on ViT-B/16 at 224 px.

    python benchmarks/speed.py --steps 1
    python benchmarks/speed.py --device cuda --steps 30
    python benchmarks/speed.py --runtimes default --steps 1     # compare prediction with ONNX Runtime and OpenVINO

Each round times every contender once. Ratios are taken within a round, so that a slow minute of the machine affects
both sides. The contenders are in contenders.py and avalanche_l2p.py, and ceiling.py computes the ceiling.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ceiling import METHODS, step_flops
from evergrow.cli.text import table
from evergrow.encoders.hardware import choose_hardware, settle_precision
from evergrow.research.bench.protocols import VIT_S
from measuring import describe_machine, median_and_range, write_photos
from runtimes import compare_runtimes
from workers import Setup, Worker

Readings = dict[tuple[str, str], list[float]]
"""The measurements of all rounds, by contender and job."""

RATIOS = {
    "ConvPrompt training at 20 generators, speed against plain": ("plain", "convprompt", "train"),
    "ConvPrompt prediction, speed against stock transformers": ("stock", "convprompt", "predict"),
    "A step at 50 generators, time against one at 5": ("convprompt 50", "convprompt 5", "train"),
    "L2P training, speed against Avalanche": ("avalanche", "l2p", "train"),
}
"""For each ratio, the contender whose time is divided, the one whose time it is divided by, and the job."""


def main() -> None:
    options = parse_options()
    hardware = settle_precision(choose_hardware(options.device, options.precision))
    print(describe_machine(hardware))
    print(f"Batch {options.batch}. Median of {options.rounds} rounds (lowest to highest).", flush=True)
    with tempfile.TemporaryDirectory() as photos:
        setup = Setup(options.backbone, photos, options.batch, options.steps, hardware.device, hardware.precision)
        write_photos(Path(photos), (setup.warm_up_steps + setup.steps) * setup.batch)
        only = options.only
        if options.small:
            setup = replace(setup, backbone=VIT_S, width=384, image_size=128)
            only = only or [name for name in METHODS if name != "tuned"]
        if options.runtimes:
            compare_runtimes(setup, options.rounds, options.runtimes, options.keep)
            return
        schedule = job_schedule(only, with_avalanche=bool(options.avalanche))
        workers = start_workers([name for name, _ in schedule], setup, options.avalanche)
        readings = measure(workers, schedule, options.rounds)
    print("", times_table(workers, readings, setup), "", ratios_table(readings), sep="\n")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--steps", type=int, default=2, help="timed training steps per round; use 30 or more on a GPU")
    parser.add_argument("--backbone", default="google/vit-base-patch16-224-in21k", help="any ViT-B/16")
    parser.add_argument("--small", action="store_true", help="time only the methods, on the ViT-S of cifar100-small")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--avalanche", metavar="PYTHON", help="the Python of an environment with avalanche-lib")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="time only these contenders, such as l2p avalanche")
    parser.add_argument("--runtimes", nargs="+", metavar="RECIPE", help="compare runtimes on these recipes instead")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the models of --runtimes for the next run")
    return parser.parse_args()


def job_schedule(only: list[str] | None, with_avalanche: bool) -> list[tuple[str, str]]:
    """Return the contender and the job of each measurement in a round. Those that are compared run back to back."""
    schedule = [
        ("plain", "train"),
        ("convprompt", "train"),
        ("products", "rate"),
        ("convprompt", "predict"),
        ("stock", "predict"),
        ("convprompt 5", "train"),
        ("convprompt 50", "train"),
    ]
    if with_avalanche:
        schedule.append(("avalanche", "train"))
    for name in METHODS:
        if name != "convprompt":
            schedule += [(name, "train"), (name, "predict")]
    if only:
        schedule = [(name, job) for name, job in schedule if name in only or name == "products"]
    return schedule


def start_workers(names: list[str], setup: Setup, avalanche_python: str | None) -> dict[str, Worker]:
    """Start one worker per contender. A name such as "convprompt 50" also gives the number of generators."""

    def start(name: str) -> Worker:
        if name == "avalanche" and avalanche_python:
            return Worker("avalanche_l2p.py", setup, avalanche_python)
        contender, _, generators = name.partition(" ")
        own_setup = replace(setup, contender=contender, generators=int(generators or setup.generators))
        return Worker("contenders.py", own_setup)

    distinct_names = list(dict.fromkeys(names))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(distinct_names, pool.map(start, distinct_names), strict=True))


def measure(workers: dict[str, Worker], schedule: list[tuple[str, str]], rounds: int) -> Readings:
    readings: Readings = {entry: [] for entry in schedule}
    for number in range(1, rounds + 1):
        print(f"Round {number} of {rounds}", file=sys.stderr, flush=True)
        for name, job in schedule:
            readings[name, job].append(workers[name].run(job))
    return readings


def times_table(workers: dict[str, Worker], readings: Readings, setup: Setup) -> str:
    flop_rates = readings["products", "rate"]
    methods = [name for name in workers if name in METHODS]
    baselines = [name for name in workers if name not in METHODS and name != "products"]
    rows = [["", "training step, ms", "share of the ceiling, %", "prediction, ms", "peak memory, GB"]]
    for name in methods + baselines:
        step_seconds = readings.get((name, "train"), [])
        prediction_seconds = readings.get((name, "predict"), [])
        ceiling_shares = []
        if name in METHODS:
            shortest_step = step_flops(name, setup.batch, setup.width, setup.patches) / max(flop_rates)
            ceiling_shares = [100 * shortest_step / seconds for seconds in step_seconds]
        rows.append(
            [
                name,
                median_and_range([1000 * seconds for seconds in step_seconds], 1),
                median_and_range(ceiling_shares, 0),
                median_and_range([1000 * seconds for seconds in prediction_seconds], 1),
                f"{workers[name].peak_bytes / 1e9:.2f}",
            ]
        )
    gigaflops = median_and_range([rate / 1e9 for rate in flop_rates], 0)
    return f"{table(rows, '<>>>>')}\n\nThe best matrix product, GFLOP/s: {gigaflops}. The ceiling uses the highest."


def ratios_table(readings: Readings) -> str:
    rows = []
    for title, (numerator, denominator, job) in RATIOS.items():
        if (numerator, job) in readings and (denominator, job) in readings:
            rounds = zip(readings[numerator, job], readings[denominator, job], strict=True)
            rows.append([title, median_and_range([first / second for first, second in rounds])])
        else:
            rows.append([title, "not run"])
    return table(rows, "<>")


if __name__ == "__main__":
    main()
