"""A benchmark: one run for each seed, and results.json."""

import json
import logging
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from evergrow.classifier import Classifier
from evergrow.errors import SettingsError
from evergrow.files import probe_writable, write_whole, writing
from evergrow.lab.metrics import mean_and_std
from evergrow.lab.protocols import Split
from evergrow.lab.runner import Observer, run
from evergrow.progress import Progress
from evergrow.recipe import Recipe
from evergrow.training.hardware import Hardware, choose_hardware
from evergrow.training.vision import check_readable

log = logging.getLogger(__name__)

RESULTS = "results.json"


class _Benchmarked(Classifier):
    _may_leak = True


def bench(
    split: Split,
    out: Path,
    *,
    recipe: str,
    settings: Mapping[str, Any],
    seeds: Sequence[int] | None,
    observe: Observer,
    device: str,
    precision: str,
    progress: bool,
) -> dict[str, Any]:
    """Write `out`/results.json after each run, and give its content."""
    if seeds is not None and "seed" in settings:
        raise SettingsError("--seed and --seeds are both given. Give one of them.")
    settings = {**split.protocol.settings, **settings}
    resolved = Recipe.open(recipe).changed(settings)
    seeds = [resolved.changed({"seed": seed}).training.seed for seed in seeds or [resolved.training.seed]]
    hardware = choose_hardware(device, precision)
    results: dict[str, Any] = {
        "recipe": {key: value for key, value in resolved.to_dict().items() if key != "seed"},
        "protocol": split.to_dict(),
        "environment": _environment(hardware),
        "leaks": resolved.leaks(),
        "runs": [],
    }
    file = out.expanduser() / RESULTS
    ranks = hardware.ranks
    if resolved.leaks() and ranks.size > 1:
        raise SettingsError(f"{resolved.leaks()[0]}. That needs whole batches, so run it in one process.")
    if ranks.leads:
        with writing(file):
            _refuse_to_lose(file, results, seeds)
            probe_writable(file.parent)
    for images in (split.train, split.test):
        check_readable(images, ranks, Progress(progress), "Checking")

    scores = []
    for seed in seeds:
        log.info("Seed %d, on %s in %s.", seed, hardware.device, hardware.precision)
        for leak in resolved.leaks():
            log.warning("Leak: %s.", leak)
        model = _Benchmarked(recipe, device=device, precision=precision, progress=progress, **settings | {"seed": seed})
        finished = run(model, split, observe)
        info = model.info()
        results["backbone"] = info["backbone"]
        results["runs"].append(
            {
                "seed": seed,
                "matrix": finished.matrix,
                **finished.metrics,
                "seconds": finished.seconds,
                "parameters": info["parameters"],
                "tasks": [
                    {key: task[key] for key in task if key not in ("training", "attributes")} for task in info["tasks"]
                ],
            }
        )
        scores.append(finished.metrics)
        results["mean"], results["std"] = mean_and_std(scores)
        if ranks.leads:
            with writing(file):
                file.parent.mkdir(parents=True, exist_ok=True)
                write_whole(file, json.dumps(results, indent=2).encode() + b"\n")
    return results


def _refuse_to_lose(file: Path, results: Mapping[str, Any], seeds: Sequence[int]) -> None:
    """Earlier results are replaced only by a benchmark that repeats all of them."""
    if not file.exists():
        return
    try:
        earlier = json.loads(file.read_bytes())
        same = all(earlier[key] == results[key] for key in ("recipe", "protocol"))
        repeated = same and {entry["seed"] for entry in earlier["runs"]} <= set(seeds)
    except (ValueError, LookupError, TypeError):
        repeated = False
    if not repeated:
        raise SettingsError(f"{file} holds the results of other settings or seeds. Choose another folder with --out.")


def _environment(hardware: Hardware) -> dict[str, Any]:
    on_cuda = hardware.device.type == "cuda"
    return {
        "evergrow": version("evergrow"),
        "python": platform.python_version(),
        "torch": torch.__version__,
        "platform": platform.platform(),
        "device": str(hardware.device),
        "gpu": torch.cuda.get_device_name(hardware.device) if on_cuda else None,
        "cpu_capability": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "ranks": hardware.ranks.size,
        "precision": hardware.precision,
    }
