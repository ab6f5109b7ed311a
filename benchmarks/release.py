"""Compare this checkout with an earlier one: the time and memory for one photo, and the photos per second in a batch.

    git worktree add ../earlier COMMIT
    python benchmarks/release.py ../earlier

Both checkouts run in the current environment, taking turns. To report the installed size, the script also installs this
checkout in a temporary environment, which needs access to PyPI.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from evergrow.cli.text import table
from measuring import describe_machine, median_and_range, run_evergrow, write_photos

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
PHOTOS = 48
PRINT_PHOTOS_PER_SECOND = """
import sys, time
from evergrow import Classifier

model_folder, photos = sys.argv[1:]
model = Classifier.load(model_folder)
model.predict(photos + "/0")  # to warm up
started = time.perf_counter()
predictions = model.predict(photos)
print(len(predictions) / (time.perf_counter() - started))
"""


def measure(checkout: Path, model: Path, photos: Path) -> dict[str, float]:
    """Run one round with the code of a checkout. The first round also teaches that checkout's model."""
    os.environ["PYTHONPATH"] = str(checkout / "src")
    if not model.exists():
        run_evergrow("learn", model, photos, "--per-class", 2)
    one_photo = run_evergrow("predict", model, photos / "0/0.jpg")
    rate = float(subprocess.check_output([sys.executable, "-c", PRINT_PHOTOS_PER_SECOND, model, photos]))
    return {"one photo, s": one_photo.seconds, "one photo, GB": one_photo.peak_gigabytes, "photos per second": rate}


def installed_megabytes(checkout: Path, environment: Path) -> float:
    """Return the size of a clean environment after `pip install .`, including pip itself."""
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run([environment / "bin/pip", "install", "--quiet", checkout], check=True)
    return sum(file.lstat().st_size for file in (environment / "lib").rglob("*") if file.is_file()) / 1e6


def source_lines(checkout: Path) -> int:
    files = [file for file in (checkout / "src").rglob("*") if file.suffix in (".py", ".js", ".css", ".html")]
    return sum(len(file.read_bytes().splitlines()) for file in files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("earlier", type=Path, help="a checkout whose dependencies are installed in this environment")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    checkouts = {"earlier": options.earlier.resolve(), "this": THIS_CHECKOUT}

    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))  # by title and checkout
    with tempfile.TemporaryDirectory() as scratch:
        photos = write_photos(Path(scratch, "photos"), PHOTOS)
        megabytes = installed_megabytes(THIS_CHECKOUT, Path(scratch, "clean"))
        for _ in range(options.rounds):
            for name, checkout in checkouts.items():
                for title, figure in measure(checkout, Path(scratch, name), photos).items():
                    figures[title][name].append(figure)

    rows: list[list[object]] = [["", *checkouts]]
    for title, by_checkout in figures.items():
        rows.append([title, *(median_and_range(by_checkout[name]) for name in checkouts)])
    rows.append(["lines of source", *(source_lines(checkout) for checkout in checkouts.values())])
    rows.append(["installed, MB", "", f"{megabytes:.0f}"])
    print(describe_machine(), "", table(rows, "<>>"), sep="\n")


if __name__ == "__main__":
    main()
