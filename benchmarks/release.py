"""This checkout beside an earlier release: the wait and the memory for one photo, and photos a second.

git worktree add ../earlier COMMIT
python benchmarks/release.py ../earlier
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from commands import COMMAND, run
from evergrow.cli.text import table
from evergrow.encoders.hardware import choose_hardware
from jobs import spread
from photos import write_photos
from speed import describe

ROOT, PHOTOS = Path(__file__).parents[1], 48
RATE = """
import sys, time
from evergrow import Classifier

model = Classifier.load(sys.argv[1])
model.predict(sys.argv[2] + "/0")
started = time.perf_counter()
print(len(model.predict(sys.argv[2])) / (time.perf_counter() - started))
"""


def installed_megabytes(checkout: Path, root: Path) -> float:
    """Give the size of a clean environment after `pip install .`, with pip itself."""
    subprocess.run([sys.executable, "-m", "venv", root / "clean"], check=True)
    subprocess.run([root / "clean/bin/pip", "install", "--quiet", checkout], check=True)
    return sum(file.lstat().st_size for file in (root / "clean/lib").rglob("*") if file.is_file()) / 1e6


def source_lines(checkout: Path) -> int:
    files = (file for file in (checkout / "src").rglob("*") if file.suffix in (".py", ".js", ".css", ".html"))
    return sum(len(file.read_bytes().splitlines()) for file in files)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier", type=Path, help="a checkout whose dependencies this environment has")
    parser.add_argument("--rounds", type=int, default=5)
    asked = parser.parse_args()
    checkouts, figures = {"earlier": asked.earlier.resolve(), "this": ROOT}, defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        photos = write_photos(Path(folder, "photos"), PHOTOS)
        size = installed_megabytes(ROOT, Path(folder))
        for number in range(asked.rounds):
            for name, checkout in checkouts.items():
                os.environ["PYTHONPATH"], model = str(checkout / "src"), Path(folder, name)
                if not number:
                    run(*COMMAND, "learn", model, photos, "--per-class", 2)
                seconds, memory = run(*COMMAND, "predict", model, photos / "0/0.jpg")
                rate = float(subprocess.check_output([sys.executable, "-c", RATE, model, photos]))
                for title, figure in ("one photo, s", seconds), ("one photo, GB", memory), ("photos a second", rate):
                    figures[title, name].append(figure)
    rows = [[title, *(spread(figures[title, name]) for name in checkouts)] for title in dict(figures.keys())]
    rows += [["lines of source", *map(source_lines, checkouts.values())], ["installed, MB", "", f"{size:.0f}"]]
    print(describe(choose_hardware()), "", table([["", *checkouts], *rows], "<>>"), sep="\n")
