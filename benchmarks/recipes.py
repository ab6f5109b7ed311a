"""The time and the memory that recipes take to learn one catalogue in tasks, each in a process of its own."""

import argparse
import sys
from pathlib import Path

from commands import run
from evergrow.cli.text import table

LEARN = """
import sys
from pathlib import Path
from evergrow import Classifier

recipe, folder, tasks, classes, per_class = sys.argv[1], Path(sys.argv[2]), *map(int, sys.argv[3:])
names = sorted(entry.name for entry in folder.iterdir() if entry.is_dir())
names = [names[number * len(names) // classes] for number in range(classes)] if classes else names
if recipe == "pass":
    files = [file for name in names for file in sorted((folder / name).iterdir())[: per_class or None]]
    Classifier("fast").embed(files)
    sys.exit()
model = Classifier(recipe)
for task in range(tasks):
    part = names[task * len(names) // tasks : (task + 1) * len(names) // tasks]
    model.learn(folder, classes=part, per_class=per_class or None)
"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of class folders")
    parser.add_argument(
        "--recipes",
        nargs="+",
        default=["default", "classic", "fast", "pass"],
        help="pass is one pass of fast's backbone",
    )
    parser.add_argument("--tasks", type=int, default=9)
    parser.add_argument("--classes", type=int, default=0, help="take only so many, evenly spaced")
    parser.add_argument("--per-class", type=int, default=0)
    asked = parser.parse_args()
    rows = [["recipe", "s", "GB"]]
    for recipe in asked.recipes:
        seconds, memory = run("-c", LEARN, recipe, asked.folder, asked.tasks, asked.classes, asked.per_class)
        rows.append([recipe, f"{seconds:.0f}", f"{memory:.1f}"])
        print(*rows[-1], file=sys.stderr)
    print(table(rows, "<>>"))
