import pytest

import tables


@pytest.mark.parametrize("file", tables.PAGES, ids=lambda file: file.name)
def test_a_page_shows_the_committed_results(file):
    page = file.read_text("utf-8")
    assert tables.updated(page) == page, "Run `python benchmarks/tables.py`."


def test_a_figure_that_the_results_do_not_hold_is_replaced():
    page = tables.PAGES[0].read_text("utf-8")
    altered = page.replace("| 79.5 ", "| 97.5 ", 1)
    assert altered != page
    assert tables.updated(altered) == tables.updated(page)
