import csv
import json
import shutil
from pathlib import Path

import pytest

from support import COLOURS, write_folders

HOSTILE = "=<img src=x onerror=alert(1)> | $a_b$ & {c} %d"


@pytest.fixture
def runs(evergrow, small, tmp_path):
    """Two benchmarks and two sweeps. One class has a hostile name, and is always taken for red."""
    for side, start in (("train", 0), ("test", 50)):
        write_folders(tmp_path / "set" / side, COLOURS, 3, start)
    shutil.copytree("set/train/white", f"set/train/{HOSTILE}")
    shutil.copytree("set/test/red", f"set/test/{HOSTILE}")
    shutil.copytree("set/test/red", f"set/test/{HOSTILE}/more")
    evergrow("bench set --out runs/fast --recipe fast --seeds 0,1", *small)
    evergrow("bench set --out runs/voted --recipe l2p --set batch_vote=true", *small)
    curve = f"recipe = 'fast'\ntitle = '{HOSTILE}'\n[cases.'{HOSTILE}']\n[cases.b]\n[grid]\ncosine_scale = [1, 100]\n"
    for name, text in (("curve", curve), ("map", "recipe = 'fast'\n[grid]\ncosine_scale = [1, 2]\ntasks = [2, 3]")):
        Path(f"{name}.toml").write_text(text)
        evergrow(f"sweep {name}.toml --protocol set --out runs/{name} --shard 0/{1 + (name == 'map')}", *small)


def test_the_tables_hold_the_figures_and_keep_names_as_text(evergrow, runs):
    assert [evergrow(f"report runs --out table.{form}").status for form in ("csv", "md", "tex")] == [0, 0, 0]
    with Path("table.csv").open(encoding="utf-8", newline="") as file:
        fast, voted, curve, *others = csv.DictReader(file)
    mean = json.loads(Path("runs/fast/results.json").read_text())["mean"]["average_accuracy"]
    assert (float(fast["average_accuracy"]), fast["seeds"], len(others)) == (mean, "2", 5)
    assert (fast["most_confused"], fast["taken_for"], curve["section"]) == (f"'{HOSTILE}", "red", f"'{HOSTILE}")
    assert (voted["run"], fast["quoted_average_accuracy"]) == ("l2p (leak)", "")
    markdown, latex = (Path(name).read_text("utf-8") for name in ("table.md", "table.tex"))
    assert f"| fast | {100 * mean:.1f} ± 0.0 |" in markdown
    assert r"=\<img src=x onerror=alert(1)\> \| \$a\_b\$ \& {c} %d" in markdown
    assert r"(1)\textgreater{} \textbar{} \$a\_b\$ \& \{c\} \%d" in latex
    for text in (markdown, latex):
        assert ("Not a fair test" in text, "Not finished" in text, "quoted" in text) == (True, True, False)


def test_runs_are_compared_pair_by_pair_over_the_seeds_that_they_share(evergrow, small, colours):
    evergrow("bench colours --out one --recipe fast", *small)
    results = json.loads(Path("one/results.json").read_text())
    accuracies = {"a": {0: 0.6, 1: 0.7, 2: 0.8}, "b": {0: 0.59, 1: 0.68, 2: 0.77, 3: 0.1}, "c": {3: 0.05}}
    for name, by_seed in accuracies.items():
        runs = [results["runs"][0] | {"seed": seed, "average_accuracy": share} for seed, share in by_seed.items()]
        Path("runs", name).mkdir(parents=True)
        changed = results | {"recipe": results["recipe"] | {"name": name}, "runs": runs}
        Path("runs", name, "results.json").write_text(json.dumps(changed))
    for form in ("md", "tex", "html"):
        evergrow(f"report runs --out table.{form}")
        # The gaps 1, 2 and 3 have a deviation of 1, and t is 4.303 for two degrees of freedom.
        assert "+2.0 (-0.5 to +4.5)" in Path(f"table.{form}").read_text("utf-8")
    lines = [line for line in Path("table.md").read_text("utf-8").splitlines() if "+" in line]
    assert lines == ["| a | b | 3 | +2.0 (-0.5 to +4.5) | +0.0 (+0.0 to +0.0) |", "| b | c | 1 | +5.0 | +0.0 |"]


@pytest.mark.parametrize("other", [{"torch": "3"}, {"cpu": "another"}, {"threads": 64}, {"precision": "float16"}])
def test_a_report_says_when_times_cannot_be_compared(evergrow, small, colours, other):
    evergrow("bench colours --out runs --recipe fast --seeds 0,1", *small)
    results = json.loads((file := Path("runs/results.json")).read_text())
    results["runs"][1]["environment"] |= other
    file.write_text(json.dumps(results))
    evergrow("report runs --out table.md")
    assert ("times cannot be compared" in Path("table.md").read_text("utf-8")) == ("torch" not in other)


def test_the_page_in_a_browser(evergrow, runs, tmp_path, page):
    assert evergrow("report runs --out page.html").status == 0
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := (tmp_path / "page.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert page.get_by_role("cell", name=HOSTILE, exact=True).first.is_visible()
    assert page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth > 0)") == [True] * 10
    commands = page.locator("pre").all_text_contents()
    assert commands[-1].startswith("evergrow sweep map.toml --protocol set --out runs/map --backbone")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("nowhere --out a.html", "does not exist"),
        ("first --out a.html", "holds no results.json"),
        ("first --out a.pdf", "End it in .html"),
        ("other --out a.html", "not evergrow's"),
    ],
)
def test_what_cannot_be_reported_is_refused(evergrow, line, cause):
    Path("other").mkdir()
    Path("other/results.json").write_text("{}")
    status, _, err = evergrow(f"report {line}")
    assert (status, cause in err, list(Path().glob("a.*"))) == (2, True, [])
