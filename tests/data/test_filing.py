from pathlib import Path
from unittest.mock import patch

from evergrow.data import filing
from evergrow.results import Candidate, Prediction


def test_sorting_photos_of_one_size_and_name_takes_one_read_and_one_write_each(tmp_path):
    def sort(results):
        return filing.sort_into(tmp_path / "out", [each.path for each in results], iter(results))

    answers = []
    for number in range(30):
        (file := tmp_path / f"{number}/a.bmp").parent.mkdir()
        file.write_bytes(bytes([number]))
        answers.append(Prediction(str(file), "red", 1, [Candidate("red", 1)]))
    with (
        patch.object(Path, "read_bytes", autospec=True, side_effect=Path.read_bytes) as read,
        patch.object(filing, "write_new", wraps=filing.write_new) as written,
    ):
        assert sort([*answers, answers[0]]) == ({"sure": 30, "sorted": 1}, [])
        assert (read.call_count, written.call_count) == (31, 30)
        assert sort(answers) == ({"sorted": 30}, [])
        assert read.call_count == 31 + 2 * 30
