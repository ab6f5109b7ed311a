"""Reading and writing attribute files, and the packaged lists."""

import json
from pathlib import Path

import pytest
import timm.data
from hypothesis import given
from hypothesis import strategies as st

from evergrow import DataError
from evergrow.data.sources.opening import open_split
from evergrow.research.language.attributes import add_attributes, append_table_rows, read_attributes, table_entries

ATTRIBUTES = {"apple": ["round, red", "shiny"], "sea_bass": ["silver"]}
CSV_VARIANTS = [
    'class,attribute\napple,"round, red"\napple,shiny\nsea_bass,silver\n',
    'apple,"round, red; shiny"\nsea_bass,silver',
    "apple;round, red\napple;shiny\nsea_bass;silver",
    "\ufeffsep=;\r\nMy list, March, draft\r\n\r\nClass;Attributes\r\nApple;round, red\r\n;\r\nApple; shiny \r\n"
    "Sea Bass;silver\r\n",
    "My list\napple\tround, red\nsea-bass\tsilver\napple\tshiny\napple\tshiny",
    ',attribute,class,note\n,"round, red\nshiny",apple,mine\n,silver,sea_bass,\n',
    ',apple,"round, red",\n,apple,shiny,\n,sea_bass,silver,\n',
]
"""`ATTRIBUTES` in the ways that people and spreadsheets save a table."""


def write(file, content):
    """Write text or bytes without translating line endings."""
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def look_up(file, classes):
    return read_attributes(str(file)).for_classes(list(classes))


@pytest.mark.parametrize("text", CSV_VARIANTS)
def test_a_table_is_read_in_any_common_layout(tmp_path, text):
    file = write(tmp_path / "a.csv", text)
    assert look_up(file, ATTRIBUTES) == ATTRIBUTES


@pytest.mark.parametrize("text", CSV_VARIANTS)
def test_adding_a_class_keeps_the_existing_rows_and_escapes_formulas(tmp_path, text):
    file = write(tmp_path / "a.csv", text)
    add_attributes(file, "=pear", ["-green", 'a "neck"'])

    written = file.read_text("utf-8")
    existing_rows = text.replace("\r", "").lstrip("\ufeff").rstrip("\n")
    assert written.startswith(existing_rows)
    assert "'=pear" in written
    expected = ATTRIBUTES | {"=pear": ["-green", 'a "neck"']}
    assert look_up(file, expected) == expected


CELL_TEXTS = st.text("ab ,\"'=\u00e9", min_size=1).map(str.strip).filter(lambda text: text and "'=" not in text)


@given(CELL_TEXTS, st.lists(CELL_TEXTS, min_size=1))
def test_appended_rows_are_read_back_unchanged(name, phrases):
    text = append_table_rows("", Path("a.csv"), name, phrases)
    assert table_entries(text, Path("a.csv")) == [(name, [phrase]) for phrase in phrases]


def test_json_in_the_format_of_convprompts_authors_is_read_even_with_a_byte_order_mark(tmp_path):
    file = write(tmp_path / "a.json", "\ufeff" + json.dumps(ATTRIBUTES))
    assert look_up(file, ATTRIBUTES) == ATTRIBUTES


def test_a_class_that_occurs_twice_in_json_gets_the_attributes_of_both(tmp_path):
    file = write(tmp_path / "a.json", '{"a": ["x"], "a": ["y"]}')
    assert look_up(file, ["a"]) == {"a": ["x", "y"]}


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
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
def test_a_malformed_or_ambiguous_file_is_refused_with_the_reason(tmp_path, file_name, content, message):
    file = write(tmp_path / file_name, content)
    with pytest.raises(DataError, match=message):
        look_up(file, ATTRIBUTES)


def test_rows_with_another_spelling_are_included_unless_they_belong_to_another_class(tmp_path):
    file = write(tmp_path / "a.csv", "Apple,round\napple,red\n01_nut,small\n02_nut,large\n")
    assert look_up(file, ["apple", "01_nut"]) == {"apple": ["round", "red"], "01_nut": ["small"]}
    assert look_up(file, ["apple", "Apple"]) == {"apple": ["red"], "Apple": ["round"]}


@pytest.mark.parametrize(("name", "class_count"), [("cifar100", 100), ("imagenet-r", 200), ("cub200", 200)])
def test_a_packaged_list_has_seven_distinct_attributes_per_class(name, class_count):
    attributes = read_attributes(name).phrases
    assert len(attributes) == class_count
    assert {len(set(phrases)) for phrases in attributes.values()} == {7}


def test_imagenet_r_classes_are_found_by_their_wordnet_ids():
    wordnet_ids = (Path(timm.data.__file__).parent / "_info/imagenet_r_synsets.txt").read_text().split()
    packaged = read_attributes("imagenet-r")
    assert list(packaged.for_classes(wordnet_ids).values()) == list(packaged.phrases.values())


def test_cub200_classes_are_found_by_their_folder_names():
    birds = look_up("cub200", ["001.Black_footed_Albatross", "022.Chuck_will_Widow", "146.Forsters_Tern"])
    assert birds["001.Black_footed_Albatross"][0] == "sooty brown body"


def test_the_packaged_lists_have_the_data_sets_classes_in_order(reference):
    assert tuple(read_attributes("cifar100").phrases) == open_split(reference("data/cifar100"), "test").classes
    assert list(read_attributes("cub200").phrases) == reference("data/cub200-classes.txt").read_text().splitlines()
