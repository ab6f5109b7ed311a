import tables


def test_the_reproduction_page_shows_the_committed_results():
    page = tables.PAGE.read_text("utf-8")
    assert tables.updated(page) == page, "Run `python benchmarks/tables.py`."


def test_a_figure_that_the_results_do_not_hold_is_replaced():
    page = tables.PAGE.read_text("utf-8")
    altered = page.replace("| 79.5 ", "| 97.5 ", 1)
    assert altered != page
    assert tables.updated(altered) == tables.updated(page)
