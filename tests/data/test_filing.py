from pathlib import Path
from unittest.mock import patch

from evergrow.data import filing
from evergrow.results import Candidate, Prediction


def sort(out, predictions):
    counts, errors = filing.sort_into(out, [prediction.path for prediction in predictions], iter(predictions))
    assert errors == []
    return counts


def test_sorting_photos_of_one_size_and_name_takes_one_read_and_one_write_each(tmp_path):
    predictions = []
    for number in range(30):
        file = tmp_path / str(number) / "a.bmp"
        file.parent.mkdir()
        file.write_bytes(bytes([number]))
        predictions.append(Prediction(str(file), "red", 1, [Candidate("red", 1)]))

    with (
        patch.object(Path, "read_bytes", autospec=True, side_effect=Path.read_bytes) as read,
        patch.object(filing, "write_new", wraps=filing.write_new) as write,
    ):
        assert sort(tmp_path / "out", [*predictions, predictions[0]]) == {"sure": 30, "sorted": 1}
        assert read.call_count == 31
        assert write.call_count == 30

        # Sorting again reads each photo and each earlier copy once.
        read.reset_mock()
        assert sort(tmp_path / "out", predictions) == {"sorted": 30}
        assert read.call_count == 2 * 30
