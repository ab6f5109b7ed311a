"""A tokenizer with a filtered vocabulary must give the same tokens as the whole one."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from evergrow.encoders import tokenizer as tokenizer_module
from evergrow.encoders.tokenizer import load_tokenizer

WORDS = ["banana", "bandana", "a", "an", "nab", "cabana", "abba", "canal", "\u00e9clair", "12"]


def save_bpe(file, pre_tokenizer=None, **options):
    """Save a small tokenizer of SigLIP 2's kind."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    tokenizer.normalizer = normalizers.Replace(" ", "\u2581")
    tokenizer.pre_tokenizer = pre_tokenizer or pre_tokenizers.Split(" ", "merged_with_previous")
    sentences = [f"{first} {second}" for first in WORDS for second in WORDS]
    trainer = trainers.BpeTrainer(vocab_size=90, special_tokens=["<pad>", "<eos>", "<unk>"], **options)
    tokenizer.train_from_iterator(sentences, trainer)
    tokenizer.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    tokenizer.add_tokens(["[late]"])  # this one is not in the model's own vocabulary

    config = json.loads(tokenizer.to_str())
    vocabulary = config["model"]["vocab"]
    vocabulary |= {f"<0x{byte:02X}>": len(vocabulary) + byte for byte in range(200)}  # the other bytes are unknown
    config["added_tokens"][-1]["id"] = len(vocabulary)
    file.write_text(json.dumps(config))
    return file


@pytest.fixture(scope="module")
def bpe_file(tmp_path_factory):
    return save_bpe(tmp_path_factory.mktemp("bpe") / "tokenizer.json")


def assert_same_tokens(file, texts):
    whole = Tokenizer.from_file(str(file))
    loaded = load_tokenizer(file, texts)
    assert [loaded.encode(text).ids for text in texts] == [whole.encode(text).ids for text in texts]


pieces = st.sampled_from([*WORDS, " ", " ", "b", "n", "<eos>", "[late]", "z", "\u00df", "\u732b"])


@given(st.lists(st.lists(pieces, max_size=8).map("".join), max_size=3))
def test_any_texts_get_the_same_tokens(bpe_file, texts):
    assert_same_tokens(bpe_file, texts)


def test_only_the_needed_tokens_are_loaded_and_the_file_is_parsed_once(bpe_file, monkeypatch):
    assert load_tokenizer(bpe_file, ["banana"]).token_to_id("banana") is not None
    monkeypatch.setattr(tokenizer_module, "_build_index", None)
    assert load_tokenizer(bpe_file, ["canal"]).token_to_id("banana") is None


def test_a_long_text_gets_the_whole_vocabulary(bpe_file):
    assert load_tokenizer(bpe_file, ["canal " * 10_000]).token_to_id("banana") is not None


def test_merges_in_the_older_notation_are_understood(tmp_path):
    file = save_bpe(tmp_path / "tokenizer.json")
    config = json.loads(file.read_text())
    config["model"]["merges"] = [" ".join(pair) for pair in config["model"]["merges"]]
    file.write_text(json.dumps(config))
    assert_same_tokens(file, ["a banana cabana"])


@pytest.mark.parametrize(
    "options", [{"pre_tokenizer": pre_tokenizers.ByteLevel()}, {"end_of_word_suffix": "</w>"}], ids=["bytes", "suffix"]
)
def test_a_tokenizer_that_adds_characters_is_not_filtered(tmp_path, options):
    assert_same_tokens(save_bpe(tmp_path / "tokenizer.json", **options), ["a banana \u00e9clair"])
