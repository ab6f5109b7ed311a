"""Each contender has a process of its own, so its memory is its own. It times one job whenever it is asked."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

import torch

Jobs = Mapping[str, Callable[[], float]]


@dataclass(frozen=True)
class Setup:
    backbone: str
    photos: str
    """A folder with two classes."""
    batch: int
    steps: int
    """Timed in each of evergrow's training jobs, after those that warm up."""
    device: str
    precision: str
    contender: str = ""
    generators: int = 20
    model: str = ""
    """This is a saved model's folder, with its exports beside it."""
    calibration: Sequence[str] = ()
    """OpenVINO's quantiser measures these files."""
    width: int = 768
    image_size: int = 224

    @property
    def patches(self) -> int:
        return (self.image_size // 16) ** 2

    @property
    def warm_up(self) -> int:
        """A GPU has recorded its step after so many."""
        return 5 if self.device.startswith("cuda") else 1

    def files(self) -> list[Path]:
        return sorted(Path(self.photos).rglob("*.jpg"))[: self.batch]

    def now(self) -> float:
        if self.device.startswith("cuda"):
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def timed(self, work: Callable[[], object]) -> float:
        started = self.now()
        work()
        return self.now() - started


def spread(values: Sequence[float], digits: int = 2) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})" if values else ""


def serve(start: Callable[[Setup], Jobs]) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    setup = Setup(**json.loads(sys.argv[1]))
    jobs = start(setup)
    print("ready", file=answers, flush=True)
    for line in sys.stdin:
        result = jobs[line.strip()]()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        if setup.device.startswith("cuda"):
            peak = torch.cuda.max_memory_reserved(setup.device)
            torch.cuda.empty_cache()  # all contenders share the GPU
        print(json.dumps([result, peak]), file=answers, flush=True)


class Worker:
    def __init__(self, python: str, script: str, setup: Setup) -> None:
        command = [python, str(Path(__file__).with_name(script)), json.dumps(asdict(setup))]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.script, self.peak_bytes = script, 0
        self._answer()

    def run(self, job: str) -> float:
        print(job, file=self.process.stdin, flush=True)
        result, self.peak_bytes = json.loads(self._answer())
        return result

    def _answer(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline() or sys.exit(f"{self.script} failed, with the error above.")
