import json
from pathlib import Path

import pytest
import timm.data
from hypothesis import given
from hypothesis import strategies as st

from evergrow import DataError
from evergrow.data.sources.opening import open_split
from evergrow.research.language import attribute_csv
from evergrow.research.language.attributes import add_attributes, read_attributes

CLEAN = {"apple": ["round, red", "shiny"], "sea_bass": ["silver"]}


def read(tmp_path, text, name="a.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_attributes(str(tmp_path / name))


@pytest.mark.parametrize(
    "text",
    [
        'class,attribute\napple,"round, red"\napple,shiny\nsea_bass,silver\n',
        'apple,"round, red; shiny"\nsea_bass,silver',
        "apple;round, red\napple;shiny\nsea_bass;silver",
        "\ufeffsep=;\r\nMy list, March, draft\r\n\r\nClass;Attributes\r\nApple;round, red\r\n;\r\nApple; shiny \r\n"
        "Sea Bass;silver\r\n",
        "My list\napple\tround, red\nsea-bass\tsilver\napple\tshiny\napple\tshiny",
        ',attribute,class,note\n,"round, red\nshiny",apple,mine\n,silver,sea_bass,\n',
        ',apple,"round, red",\n,apple,shiny,\n,sea_bass,silver,\n',
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text).of(list(CLEAN)) == CLEAN
    add_attributes(tmp_path / "a.csv", "=pear", ["-green", 'a "neck"'])
    assert (tmp_path / "a.csv").read_text("utf-8").startswith(text.replace("\r", "").lstrip("\ufeff").rstrip("\n"))
    assert "'=pear" in (tmp_path / "a.csv").read_text("utf-8")
    expected = CLEAN | {"=pear": ["-green", 'a "neck"']}
    assert read_attributes(str(tmp_path / "a.csv")).of(list(expected)) == expected


WORDS = st.text("ab ,\"'=\u00e9", min_size=1).map(str.strip).filter(lambda text: text and "'=" not in text)


@given(WORDS, st.lists(WORDS, min_size=1))
def test_what_is_written_as_csv_is_read_back(name, phrases):
    text = attribute_csv.extended("", Path("a.csv"), name, phrases)
    assert attribute_csv.read(text, Path("a.csv")) == [(name, [phrase]) for phrase in phrases]


def test_json_in_the_authors_form(tmp_path):
    assert read(tmp_path, "\ufeff" + json.dumps(CLEAN), "a.json").of(list(CLEAN)) == CLEAN
    assert read(tmp_path, '{"a": ["x"], "a": ["y"]}', "a.json").of(["a"]) == {"a": ["x", "y"]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "apple,round, red\nsea_bass,silver", "Line 1 .* too many cells"),
        ("a.csv", "apple,round\n,shiny", "Line 2 .* no class"),
        ("a.csv", 'sea_bass,silver\napple,"round\napple,shiny', "never closed"),
        ("a.csv", "apple,round".encode("utf-16"), "not UTF-8"),
        ("a.csv", "apple,round\nsea_bass,", "no attributes for sea_bass. .*evergrow describe"),
        ("a.csv", "apple,round\nSea bass,silver\nseabass,grey", "each could be sea_bass"),
        ("a.json", '{"apple": "round"}', "apple does not have a list"),
        ("a.json", '["round"]', "not a JSON object"),
        ("a.json", '{"apple": ["round",]}', "not valid JSON.* line 1"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, name, text, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, text, name).of(list(CLEAN))


@pytest.mark.parametrize(("name", "classes"), [("cifar100", 100), ("imagenet-r", 200), ("cub200", 200)])
def test_a_packaged_list_has_seven_for_each_class(name, classes):
    assert [len(set(phrases)) for phrases in read_attributes(name).phrases.values()] == [7] * classes


def test_packaged_lists_are_found_by_the_data_sets_own_folder_names():
    ids = (Path(timm.data.__file__).parent / "_info/imagenet_r_synsets.txt").read_text().split()
    assert list(read_attributes("imagenet-r").of(ids).values()) == list(read_attributes("imagenet-r").phrases.values())
    birds = read_attributes("cub200").of(["001.Black_footed_Albatross", "022.Chuck_will_Widow", "146.Forsters_Tern"])
    assert birds["001.Black_footed_Albatross"][0] == "sooty brown body"


def test_packaged_lists_follow_the_real_class_lists(reference):
    assert tuple(read_attributes("cifar100").phrases) == open_split(reference("data/cifar100"), "test").classes
    assert list(read_attributes("cub200").phrases) == reference("data/cub200-classes.txt").read_text().splitlines()


def test_rows_under_another_spelling_count_unless_they_are_another_class(tmp_path):
    (file := tmp_path / "a.csv").write_text("Apple,round\napple,red\n01_nut,small\n02_nut,large\n")
    attributes = read_attributes(str(file))
    assert attributes.of(["apple", "01_nut"]) == {"apple": ["round", "red"], "01_nut": ["small"]}
    assert attributes.of(["apple", "Apple"]) == {"apple": ["red"], "Apple": ["round"]}
