import json
from pathlib import Path

import pytest

from evergrow.research.bench.records import Results, SweepRecord, compact_json

COMMITTED = Path(__file__).parents[3] / "benchmarks/results"


def test_compact_json_has_one_line_per_key_and_per_object_in_a_list():
    document = {"title": "λ", "none": [], "grid": {"rate": [1e-05, 1]}, "runs": [{"seed": 0}, {"seed": 1}]}
    text = compact_json(document)
    assert json.loads(text) == document
    assert text.splitlines() == [
        "{",
        '  "title": "λ",',
        '  "none": [],',
        '  "grid": {"rate":[1e-05,1]},',
        '  "runs": [',
        '    {"seed":0},',
        '    {"seed":1}',
        "  ]",
        "}",
    ]


@pytest.mark.parametrize(
    ("record_type", "file"), [(Results, "papers/L2P/results.json"), (SweepRecord, "lgcl-grid/sweep.json")]
)
def test_an_indented_file_is_read_and_is_rewritten_compactly_without_loss(tmp_path, record_type, file):
    record = record_type.read(COMMITTED / file)
    indented = tmp_path / "indented.json"
    indented.write_text(record.model_dump_json(indent=2), "utf-8")

    rewritten = tmp_path / "rewritten.json"
    record_type.read(indented).write(rewritten)
    assert record_type.read(rewritten) == record
    assert len(rewritten.read_bytes().splitlines()) < 50
