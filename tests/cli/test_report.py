import base64
import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from evergrow.research.report.pairs import t_quantile
from evergrow.research.report.plots import plots
from evergrow.research.report.sections import gather
from support import COLOURS, write_folders

RESULTS = Path(__file__).parents[2] / "benchmarks/results"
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
    for form in ("md", "html"):
        evergrow(f"report runs --out table.{form} --baseline b --columns average_accuracy")
        # The gaps 1, 2 and 3 have a deviation of 1, and t is 4.303 for two degrees of freedom.
        assert "+2.0 (-0.5 to +4.5)" in Path(f"table.{form}").read_text("utf-8")
    lines = [line for line in Path("table.md").read_text("utf-8").splitlines() if "| b | " in line][1:]
    assert lines == ["| a | b | 3 | +2.0 (-0.5 to +4.5) |", "| c | b | 1 | -5.0 |"]


@pytest.mark.parametrize(("degrees", "expected"), [(1, 12.7062), (2, 4.3027), (9, 2.2622), (1000, 1.9623)])
def test_students_t_is_that_of_the_tables(degrees, expected):
    assert t_quantile(degrees) == pytest.approx(expected, abs=1e-4)


def test_a_method_is_compared_with_itself_unguided_or_else_with_the_frozen_backbone(evergrow):
    evergrow("report --out table.csv", RESULTS / "convnet", RESULTS / "papers")
    with Path("table.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["run"]: row for row in csv.DictReader(file)}
    names = "Frozen backbone", "Tuned BatchNorms", "L2P with LGCL", "ConvPrompt"
    assert [rows[name]["baseline"] for name in names] == ["", "Frozen backbone", "L2P", "Frozen, prototype head"]
    evergrow("report --out table.md --columns difference --baseline ConvPrompt", RESULTS / "papers")
    assert "| Frozen, prototype head | -10.0 |" in Path("table.md").read_text("utf-8")


def test_the_latex_table_is_ready_for_a_paper(evergrow):
    evergrow("report --out table.tex", RESULTS / "convnet")
    latex = Path("table.tex").read_text("utf-8")
    for part in (r"\toprule", r"\caption{LGCL on a ConvNet", r"\label{tab:convnet}", "Avg. incremental", "& $+$1.6 ("):
        assert part in latex
    assert re.findall(r"\\textbf{\\boldmath ([\d.]+)", latex) == ["6.7", "79.7", "87.7"]
    evergrow("report --out table.tex --columns forgetting,guidance", RESULTS / "convnet")
    assert r"Tuned BatchNorms & 9.4 $\pm$ 1.2 & none \\" in Path("table.tex").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_tables_compile_and_fit_the_page(evergrow, runs):
    evergrow("report runs --out table.tex", RESULTS)
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{table}\end{document}"
    log = subprocess.run(["pdflatex", "-halt-on-error", paper], capture_output=True, text=True, check=True).stdout
    assert ("Overfull" in log, "multiply" in log) == (False, False)


def test_every_table_says_in_what_else_its_rows_differ(evergrow, small, colours, monkeypatch):
    monkeypatch.setattr("evergrow.research.training.hardware.BY_PREFERENCE", ["float32"])
    cases = "[cases.a]\n[cases.b]\nresize = 'crop'\n[grid]\ntasks = [2]"
    Path("mine.toml").write_text(f"recipe = 'fast'\n{cases}")
    line = "sweep mine.toml --protocol colours --out out"
    evergrow(f"{line} --shard 1/2 --precision bfloat16", *small)
    texts = [evergrow(f"{line} --shard 0/2", *small).out]
    for form in ("md", "tex", "html"):
        evergrow(f"report out --out table.{form}")
        texts.append(Path(f"table.{form}").read_text("utf-8"))
    for text in texts:
        assert "b, tasks = 2: resize = crop (not squash), precision = bfloat16 (not float32)." in text


def test_a_sweep_that_has_run_in_part_is_drawn_over_its_whole_grid(evergrow, small, colours):
    evergrow("sweep convprompt-lambda --protocol colours --out out --shard 2/5", *small)
    (section,) = gather([Path("out")])
    figure = next(plots(section))
    drawn = base64.b64decode(figure.address.partition(",")[2]).decode()
    assert (figure.caption, ">0.0001<" in drawn, ">1<" in drawn) == ("Accuracy by drift_penalty", True, True)


@pytest.mark.parametrize("other", [{"torch": "3"}, {"cpu": "another"}, {"threads": 64}, {"precision": "float16"}])
def test_a_report_says_when_times_cannot_be_compared(evergrow, small, colours, other):
    evergrow("bench colours --out runs --recipe fast --seeds 0,1", *small)
    results = json.loads((file := Path("runs/results.json")).read_text())
    results["runs"][1]["environments"][0] |= other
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
        ("done --out a.tex --columns acuracy", "column acuracy is unknown"),
        ("done --out a.csv --columns seeds", "has every column"),
        ("done --out a.md --baseline nobody", "one of: Frozen backbone"),
    ],
)
def test_what_cannot_be_reported_is_refused(evergrow, line, cause):
    shutil.copytree(RESULTS / "convnet", "done")
    Path("other").mkdir()
    Path("other/results.json").write_text("{}")
    status, _, err = evergrow(f"report {line}")
    assert (status, cause in err, list(Path().glob("a.*"))) == (2, True, [])
