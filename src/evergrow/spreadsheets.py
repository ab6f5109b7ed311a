"""Text in a CSV cell stays text: an apostrophe keeps a spreadsheet from running it as a formula."""

FORMULA = ("=", "+", "-", "@")


def guarded(text: str) -> str:
    return f"'{text}" if text.lstrip().startswith(FORMULA) else text


def unguarded(cell: str) -> str:
    return cell[1:] if cell == guarded(cell[1:]) else cell
