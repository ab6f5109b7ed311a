"""The worker processes of `speed.py`.

Each contender runs in a process of its own, so that its peak memory can be measured separately. The parent writes the
name of a job to the worker's standard input, and the worker answers with one line of JSON. This module does not import
evergrow, because Avalanche's worker runs in an environment without it.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
"""The unit of `ru_maxrss`."""

Jobs = Mapping[str, Callable[[], float]]
"""A contender's jobs by name. Each makes one measurement, which is usually the seconds for one batch."""


@dataclass(frozen=True)
class Setup:
    """What a worker is told when it starts."""

    backbone: str
    photos: str
    """A folder of JPEG files in two classes."""
    batch: int
    steps: int
    """The number of steps that evergrow's training job times, after its warm-up steps."""
    device: str
    precision: str
    contender: str = ""
    generators: int = 20
    """ConvPrompt's number of generators, which must be a multiple of 5."""
    model: str = ""
    """For the comparison of runtimes, the folder of a saved model. Its ONNX exports are beside the folder."""
    calibration: Sequence[str] = ()
    """The photos that OpenVINO's quantiser is calibrated on."""
    width: int = 768
    image_size: int = 224

    @property
    def patches(self) -> int:
        return (self.image_size // 16) ** 2

    @property
    def warm_up_steps(self) -> int:
        """A GPU needs several steps before it has recorded its CUDA graph."""
        return 5 if self.device.startswith("cuda") else 1

    def batch_files(self) -> list[Path]:
        return sorted(Path(self.photos).rglob("*.jpg"))[: self.batch]

    def now(self) -> float:
        """Read the clock once the device has finished its queued work."""
        if self.device.startswith("cuda"):
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def time(self, work: Callable[[], object]) -> float:
        started = self.now()
        work()
        return self.now() - started


class Worker:
    """The parent's handle on a worker. Creating one waits until the worker is ready."""

    def __init__(self, script: str, setup: Setup, python: str = sys.executable) -> None:
        command = [python, str(Path(__file__).with_name(script)), json.dumps(asdict(setup))]
        self.peak_bytes = 0
        self._script = script
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._read_answer()

    def run(self, job: str) -> float:
        print(job, file=self._process.stdin, flush=True)
        measurement, self.peak_bytes = json.loads(self._read_answer())
        return measurement

    def stop(self) -> None:
        self._process.communicate()

    def _read_answer(self) -> str:
        assert self._process.stdout
        answer = self._process.stdout.readline()
        if not answer:
            sys.exit(f"{self._script} failed with the error above.")
        return answer


def serve(prepare_jobs: Callable[[Setup], Jobs]) -> None:
    """Act as a worker until the parent closes standard input."""
    answers = sys.stdout
    sys.stdout = sys.stderr  # whatever a library prints must not be mistaken for an answer
    setup = Setup(**json.loads(sys.argv[1]))
    jobs = prepare_jobs(setup)
    print("ready", file=answers, flush=True)
    for line in sys.stdin:
        measurement = jobs[line.strip()]()
        if setup.device.startswith("cuda"):
            peak_bytes = torch.cuda.max_memory_reserved(setup.device)
            torch.cuda.empty_cache()  # all contenders share the GPU
        else:
            peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES
        print(json.dumps([measurement, peak_bytes]), file=answers, flush=True)
