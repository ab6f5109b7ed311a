import json
import re
from pathlib import Path

import pytest

from evergrow import SettingsError
from evergrow.extend import Method, Settings, register_method
from evergrow.recipes.components import METHODS

PAGE = Path(__file__).parents[2] / "docs/how-to/extend.md"


def test_the_documented_method_runs_through_bench(evergrow, small, colours):
    Path("shared.py").write_text(re.search(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)[1])
    try:
        status, _, err = evergrow(
            "--plugin shared.py bench colours --set method=shared --set length=3 --out out", *small
        )
        assert status == 0, err
        assert evergrow("predict out/seed-0 first").status == 0, err
    finally:
        METHODS.registered.pop("shared", None)
    (run,) = json.loads(Path("out/results.json").read_text())["runs"]
    assert run["parameters"] >= 2 * 2 * 3 * 32
    assert run["average_accuracy"] > 0.8
    status, _, err = evergrow("predict out/seed-0 first")
    assert status == 2
    assert "method shared is unknown" in err


def test_a_method_cannot_take_a_name_or_a_key_that_is_in_use():
    class Clashing(Settings):
        epochs: int = 1

    with pytest.raises(SettingsError, match="evergrow's own"):
        register_method("l2p", Method)
    with pytest.raises(SettingsError, match="the setting epochs"):
        register_method("mine", type("Mine", (Method,), {"settings_type": Clashing}))
