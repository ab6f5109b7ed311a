import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from evergrow.research.bench.records import pack_flags
from evergrow.research.report.comparison import t_quantile
from evergrow.research.report.plots import section_plots
from evergrow.research.report.sections import load_sections
from support import COLOURS, write_folders

COMMITTED = Path(__file__).parents[2] / "benchmarks/results"
MARKUP_NAME = "=<img src=x onerror=alert(1)> | $a_b$ & {c} %d"
"""A name that would act as a formula, HTML, Markdown or LaTeX if a report did not escape it."""

CURVE_SWEEP = f"""\
recipe = 'fast'
title = '{MARKUP_NAME}'
[cases.'{MARKUP_NAME}']
[cases.b]
[grid]
cosine_scale = [1, 100]
"""
HEAT_MAP_SWEEP = """\
recipe = 'fast'
[grid]
cosine_scale = [1, 2]
tasks = [2, 3]
"""


@pytest.fixture
def runs(evergrow, small, tmp_path):
    """Write two benchmarks, a finished sweep and a half-finished sweep to runs/.

    The class `MARKUP_NAME` has red test images, so it is always predicted as red.
    """
    write_folders(tmp_path / "set/train", COLOURS, 3)
    write_folders(tmp_path / "set/test", COLOURS, 3, start=50)
    shutil.copytree("set/train/white", f"set/train/{MARKUP_NAME}")
    shutil.copytree("set/test/red", f"set/test/{MARKUP_NAME}")
    shutil.copytree("set/test/red", f"set/test/{MARKUP_NAME}/more")
    Path("curve.toml").write_text(CURVE_SWEEP)
    Path("map.toml").write_text(HEAT_MAP_SWEEP)
    evergrow("bench set --out runs/fast --recipe fast --seeds 0,1", *small)
    evergrow("bench set --out runs/voted --recipe l2p --set batch_vote=true", *small)
    evergrow("sweep curve.toml --protocol set --out runs/curve --shard 0/1", *small)
    evergrow("sweep map.toml --protocol set --out runs/map --shard 0/2", *small)


@pytest.fixture
def report(evergrow):
    """Return a function that writes a report with the given suffix, and returns its text."""

    def write(suffix, *arguments):
        file = Path(f"report.{suffix}")
        status, _, err = evergrow(f"report --out {file}", *arguments)
        assert status == 0, err
        return file.read_text("utf-8")

    return write


def csv_rows(text):
    return list(csv.DictReader(text.splitlines()))


def test_the_tables_hold_the_figures_and_escape_names(report, runs):
    accuracy = json.loads(Path("runs/fast/results.json").read_text())["mean"]["average_accuracy"]

    fast, voted, curve, *others = csv_rows(report("csv", "runs"))
    assert len(others) == 5
    assert float(fast["average_accuracy"]) == accuracy
    assert fast["seeds"] == "2"
    assert fast["most_confused"] == f"'{MARKUP_NAME}"
    assert fast["taken_for"] == "red"
    assert fast["quoted_average_accuracy"] == ""
    assert voted["run"] == "l2p (leak)"
    assert curve["section"] == f"'{MARKUP_NAME}"

    markdown = report("md", "runs")
    assert f"| fast | {100 * accuracy:.1f} ± 0.0 |" in markdown
    assert r"=\<img src=x onerror=alert(1)\> \| \$a\_b\$ \& {c} %d" in markdown

    latex = report("tex", "runs")
    assert r"(1)\textgreater{} \textbar{} \$a\_b\$ \& \{c\} \%d" in latex

    for text in (markdown, latex):
        assert "Not a fair test" in text
        assert "Not finished" in text
        assert "quoted" not in text


@pytest.fixture
def write_results(evergrow, small, colours):
    """Return a function that writes runs/NAME from each seed's answers, which say whether each test image was right."""
    evergrow("bench colours --out template --recipe fast", *small)
    template = json.loads(Path("template/results.json").read_text())

    def write(name, answers_by_seed, records_answers=True):
        runs = []
        for seed, answers in answers_by_seed.items():
            figures = dict.fromkeys(["average_accuracy", "pooled_accuracy", "forgetting"], answers.mean())
            right_images = pack_flags(answers) if records_answers else None
            runs.append(template["runs"][0] | figures | {"seed": seed, "right_images": right_images})
        protocol = template["protocol"] | {"test_images": len(answers)}
        results = template | {"recipe": template["recipe"] | {"name": name}, "protocol": protocol, "runs": runs}
        Path("runs", name).mkdir(parents=True, exist_ok=True)
        Path("runs", name, "results.json").write_text(json.dumps(results))

    return write


def first_right(count, total):
    return np.arange(total) < count


def margin_against_b(report):
    (row,) = [row for row in csv_rows(report("csv", "runs", "--baseline", "b")) if row["baseline"]]
    return float(row["difference_margin"])


def test_runs_are_compared_over_the_seeds_that_they_share(report, write_results):
    percentages = {"a": {0: 60, 1: 70, 2: 80}, "b": {0: 59, 1: 68, 2: 77, 3: 10}, "c": {3: 5}}
    for name, by_seed in percentages.items():
        write_results(name, {seed: first_right(1000 * percent, 100_000) for seed, percent in by_seed.items()})
    arguments = ["runs", "--baseline", "b", "--columns", "average_accuracy,forgetting"]

    # The gaps of 1, 2 and 3 points have a standard deviation of 1, and t is 4.303 for two degrees of freedom.
    # With this many test images, they add nothing to the margin.
    assert "+2.0 (-0.5 to +4.5)" in report("html", *arguments)
    lines_with_b = [line for line in report("md", *arguments).splitlines() if "| b | " in line]
    differences = lines_with_b[1:]  # the first is b's own line in the main table
    assert differences == ["| a | b | 3 | +2.0 (-0.5 to +4.5) | +2.0 ± 1.0 |", "| c | b | 1 | -5.0 | -5.0 |"]
    assert "c shares only 1 seed with its baseline." in report("tex", "runs", "--baseline", "b")


@pytest.mark.parametrize(("right_count", "interval"), [(23, "+54.2 (+33.5 to +74.8)"), (10, "+0.0 (-7.5 to +7.5)")])
def test_few_test_images_give_a_wide_interval_even_if_all_seeds_agree(report, write_results, right_count, interval):
    write_results("a", dict.fromkeys(range(3), first_right(right_count, 24)))
    write_results("b", dict.fromkeys(range(3), first_right(10, 24)))
    assert interval in report("md", "runs", "--baseline", "b")


def test_the_margin_for_the_images_matches_the_spread_over_test_sets(report, write_results):
    def answers(rng):
        """Both methods find the same images hard, and a is two points better."""
        difficulty = rng.random(2000)
        return difficulty + 0.05 * rng.normal(size=2000) < 0.72, difficulty < 0.7

    rng = np.random.default_rng(0)
    spread = np.std([a.mean() - b.mean() for a, b in (answers(rng) for _ in range(1000))])
    for name, flags in zip("ab", answers(rng), strict=True):
        write_results(name, {0: flags, 1: flags})
    paired_margin = margin_against_b(report)
    assert paired_margin == pytest.approx(1.96 * spread, rel=0.15)

    write_results("b", {0: flags, 1: flags}, records_answers=False)
    assert margin_against_b(report) == pytest.approx(1.96 * (2 * 0.71 * 0.29 / 2000) ** 0.5, rel=0.05)


def test_a_row_is_named_after_its_method_if_that_replaced_the_recipes(evergrow, report, small, colours):
    Path("mine.toml").write_text("method = 'coda'")
    flags = ["l2p", "l2p --set method=dualprompt", "l2p --reference frozen --head linear", "mine.toml"]
    for number, recipe in enumerate(flags):
        assert evergrow(f"bench colours --tasks 1 --out runs/{number} --recipe {recipe}", *small).status == 0
    names = [row["run"] for row in csv_rows(report("csv", "runs"))]
    assert names == ["l2p", "dualprompt", "frozen backbone", "mine.toml"]


def test_the_heading_names_the_backbone_and_the_scored_split(evergrow, report, small, colours, backbone):
    Path("colours/test").rename("colours/val")
    evergrow("bench colours --out runs --recipe fast", *small)
    heading = f"28 training images and 14 validation images. The backbone is {backbone} at 32 px."
    assert heading in report("html", "runs")
    assert "test image" not in report("html", "runs")


@pytest.mark.parametrize("sweep", ["lgcl-encoders", "lgcl-losses"])
def test_the_committed_ablations_of_lgcl_have_a_baseline_without_guidance(report, sweep):
    baseline, *others = csv_rows(report("csv", COMMITTED / sweep))
    assert baseline["run"] in ("No guidance", "neither")
    assert {row["baseline"] for row in others} == {baseline["run"]}


@pytest.mark.parametrize(("degrees", "expected"), [(1, 12.7062), (2, 4.3027), (9, 2.2622), (1000, 1.9623)])
def test_the_t_quantile_matches_published_tables(degrees, expected):
    assert t_quantile(degrees) == pytest.approx(expected, abs=1e-4)


def test_the_default_baseline_is_the_unguided_method_or_else_the_frozen_backbone(report):
    rows = csv_rows(report("csv", COMMITTED / "convnet", COMMITTED / "papers"))
    baselines = {row["run"]: row["baseline"] for row in rows}
    assert baselines["Frozen backbone"] == ""
    assert baselines["Tuned BatchNorms"] == "Frozen backbone"
    assert baselines["DualPrompt with LGCL"] == "DualPrompt"
    assert baselines["ConvPrompt"] == "Frozen, prototype head"


def test_the_baseline_can_be_named(report):
    markdown = report("md", COMMITTED / "papers", "--columns", "difference", "--baseline", "ConvPrompt")
    assert "| Frozen, prototype head | -10.0 |" in markdown


def test_the_latex_table_has_a_caption_and_a_label_and_the_best_figures_in_bold(report):
    latex = report("tex", COMMITTED / "convnet")
    assert r"\toprule" in latex
    assert r"\caption{LGCL on a ConvNet" in latex
    assert r"\label{tab:convnet}" in latex
    assert "Avg. incremental" in latex
    assert "& $+$1.6 (" in latex
    assert re.findall(r"\\textbf{\\boldmath ([\d.]+)", latex) == ["6.7", "79.7", "87.7"]


def test_a_setting_can_be_a_column(report):
    latex = report("tex", COMMITTED / "convnet", "--columns", "forgetting,guidance")
    assert r"Tuned BatchNorms & 9.4 $\pm$ 1.2 & none \\" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_tables_compile_and_fit_the_page(report, runs):
    report("tex", "runs", COMMITTED)
    paper = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{report}\end{document}"
    log = subprocess.run(["pdflatex", "-halt-on-error", paper], capture_output=True, text=True, check=True).stdout
    assert "Overfull" not in log
    assert "multiply" not in log  # as in "multiply-defined labels"


def test_every_table_notes_the_differences_that_its_labels_hide(evergrow, report, small, colours, monkeypatch):
    monkeypatch.setattr("evergrow.encoders.hardware.is_x86", lambda: False)  # so that auto means float32
    Path("mine.toml").write_text("recipe = 'fast'\n[cases.a]\n[cases.b]\nresize = 'crop'\n[grid]\ntasks = [2]")
    command = "sweep mine.toml --protocol colours --out out"
    evergrow(f"{command} --shard 1/2 --precision int8", *small)
    printed = evergrow(f"{command} --shard 0/2", *small).out

    note = "b, tasks = 2: resize = crop (not squash), precision = int8 (not float32)."
    assert note in printed
    for suffix in ("md", "tex", "html"):
        assert note in report(suffix, "out")


def test_a_switch_that_one_label_names_is_not_a_hidden_difference(evergrow, small, colours):
    Path("mine.toml").write_text("recipe = 'fast'\nmargin = false\n[cases.plain]\n[cases.'With margin']\nmargin = true")
    assert "differ in more" not in evergrow("sweep mine.toml --protocol colours --out out", *small).out


def test_a_partly_finished_sweep_is_drawn_over_its_whole_grid(evergrow, small, colours):
    evergrow("sweep convprompt-lambda --protocol colours --out out --shard 2/5", *small)
    (section,) = load_sections([Path("out")])
    plot = section_plots(section)[0]
    assert plot.caption == "Accuracy by drift_penalty"
    assert b">0.0001<" in plot.svg
    assert b">1<" in plot.svg


@pytest.mark.parametrize(
    ("change", "has_note"),
    [({"torch": "3"}, False), ({"cpu": "another"}, True), ({"threads": 64}, True), ({"precision": "float16"}, True)],
)
def test_a_report_says_when_times_cannot_be_compared(evergrow, report, small, colours, change, has_note):
    evergrow("bench colours --out runs --recipe fast --seeds 0,1", *small)
    file = Path("runs/results.json")
    results = json.loads(file.read_text())
    results["runs"][1]["environments"][0] |= change
    for run, seconds in zip(results["runs"], [100, 300], strict=True):
        run["training_seconds"] = seconds
    file.write_text(json.dumps(results))

    markdown = report("md", "runs")
    assert ("times cannot be compared" in markdown) == has_note
    assert ("| 100 / 300 |" if has_note else "| 200 |") in markdown
    assert csv_rows(report("csv", "runs"))[0]["training_seconds"] == ("" if has_note else "200.0")


def test_the_page_is_self_contained_and_fits_a_narrow_screen(report, runs, tmp_path, page):
    report("html", "runs")
    url = (tmp_path / "report.html").as_uri()
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(url)
    assert [other for other in requested if not other.startswith("data:")] == [url]
    assert page.get_by_role("cell", name=MARKUP_NAME, exact=True).first.is_visible()

    plots_loaded = page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)")
    assert len(plots_loaded) == 10
    assert all(plots_loaded)

    last_command = page.locator("pre").all_text_contents()[-1]
    assert last_command.startswith("evergrow sweep map.toml --protocol set --out runs/map --backbone")  # no --shard

    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere --out a.html", "does not exist"),
        ("first --out a.html", "holds no results.json"),
        ("first --out a.pdf", "End its name in .html"),
        ("other --out a.html", "not written by evergrow"),
        ("done --out a.tex --columns acuracy", "column acuracy is unknown"),
        ("done --out a.csv --columns seeds", "has every column"),
        ("done --out a.md --baseline nobody", "one of: Frozen backbone"),
    ],
)
def test_an_invalid_request_is_refused_and_writes_nothing(evergrow, arguments, message):
    shutil.copytree(COMMITTED / "convnet", "done")
    Path("other").mkdir()
    Path("other/results.json").write_text("{}")
    status, _, err = evergrow(f"report {arguments}")
    assert status == 2
    assert message in err
    assert not list(Path().glob("a.*"))
