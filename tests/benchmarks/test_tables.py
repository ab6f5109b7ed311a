"""The tables in the research pages match the results in benchmarks/results."""

import re

import pytest

import tables
from evergrow.research.bench.sweep import open_sweep


@pytest.mark.parametrize("file", tables.PAGES, ids=lambda file: file.name)
def test_a_page_shows_the_committed_results(file):
    page = file.read_text("utf-8")
    assert tables.updated(page) == page, "Run `python benchmarks/tables.py`."


def test_a_figure_that_differs_from_the_results_is_replaced():
    page = tables.PAGES[0].read_text("utf-8")
    altered = page.replace("| 79.5 ", "| 97.5 ", 1).replace("-->-0.4 ", "-->+4.0 ", 1)
    assert altered != page
    assert tables.updated(altered) == tables.updated(page)


def test_a_claim_compares_cells_of_packaged_sweeps_and_has_a_figure_unless_it_says_not_run():
    claims = re.findall(r"<!-- (\S+) less (\S+) -->(\S+) (.*)", tables.PAGES[0].read_text("utf-8"))
    assert claims
    for folder, baseline_folder, figure, rest_of_row in claims:
        for path in (folder, baseline_folder):
            sweep, cell_folder = path.split("/")
            assert cell_folder in [cell.folder for cell in open_sweep(sweep).cells()]
        assert ("not run" in rest_of_row) == (figure == "-")
