import shutil
from unittest.mock import Mock

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub.errors import GatedRepoError
from torch.nn import functional as F
from torch.testing import assert_close

from evergrow import EvergrowError, LanguageError
from evergrow.encoders.pretrained import load_pretrained
from evergrow.research.language import loading
from evergrow.research.language.encoders import load_text_encoder
from evergrow.utils.progress import Progress
from support import scrambled
from text_support import MOST_TOKENS, SHAPE, save_tokenizer

TEXTS = ["red", "A photo of green or blue."]


def load(name):
    return load_text_encoder(str(name), Progress())


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_a_plain_encoder_gives_the_mean_of_its_tokens_quietly(tmp_path, capfd, family):
    config = getattr(transformers, f"{family}Config")(**SHAPE)
    theirs, tokenizer = scrambled(getattr(transformers, f"{family}ForMaskedLM")(config)), save_tokenizer(tmp_path)
    theirs.save_pretrained(tmp_path)
    means = [theirs.base_model(tokenizer(text, return_tensors="pt")["input_ids"])[0][0].mean(0) for text in TEXTS]
    capfd.readouterr()
    state = torch.get_rng_state()
    assert_close(load(tmp_path).embed(TEXTS), F.normalize(torch.stack(means)))
    assert capfd.readouterr() == ("", "")
    assert torch.equal(state, torch.get_rng_state())


def test_clip_gives_its_projected_text_tower(tmp_path):
    text = SHAPE | {"max_position_embeddings": MOST_TOKENS, "bos_token_id": 2, "eos_token_id": 3}
    vision = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=12)
    theirs, tokenizer = scrambled(transformers.CLIPModel(config)), save_tokenizer(tmp_path)
    theirs.save_pretrained(tmp_path)
    tokens = tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected = theirs(tokens["input_ids"], torch.zeros(1, 3, 224, 224), tokens["attention_mask"]).text_embeds
    assert_close(load(tmp_path).embed(TEXTS), expected)
    assert load(tmp_path).most_tokens == MOST_TOKENS

    weights = {name: tensor for name, tensor in theirs.state_dict().items() if "text_projection" not in name}
    theirs.save_pretrained(tmp_path, state_dict=weights)
    with pytest.raises(LanguageError, match="lacks the weight text_projection"):
        load(tmp_path)


def test_siglip_reads_lower_case_words_padded_to_its_full_length(tmp_path):
    text = SHAPE | {"max_position_embeddings": MOST_TOKENS, "bos_token_id": 2, "eos_token_id": 3}
    vision = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.SiglipConfig(text_config=text, vision_config=vision)
    theirs, tokenizer = scrambled(transformers.SiglipModel(config)), save_tokenizer(tmp_path)
    theirs.save_pretrained(tmp_path)
    tokens = tokenizer(["red", "a photo of long blue"], padding="max_length", return_tensors="pt")
    expected = theirs(tokens["input_ids"], torch.zeros(1, 3, 224, 224)).text_embeds
    assert_close(load(tmp_path).embed(["red", "A photo of long_blue."]), expected)


def test_a_real_sentence_transformer_knows_what_is_alike_and_works_offline(monkeypatch):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    load(name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    beak, bill, wheel = load(name).embed(["long curved beak", "long hooked bird bill", "rubber tyres"])
    assert beak @ bill > beak @ wheel + 0.2


def test_a_text_is_never_cut_off(bert):
    with pytest.raises(LanguageError, match=f"longer than the {MOST_TOKENS} tokens"):
        load(bert).embed(["red " * 13])


def test_an_encoder_that_cannot_be_loaded_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for name in ("example/absent", tmp_path):
        with pytest.raises(LanguageError, match=f"text encoder {name} cannot be loaded"):
            load(name)


def test_an_encoder_without_its_vocabulary_is_refused(bert, tmp_path):
    shutil.copytree(bert, tmp_path, ignore=shutil.ignore_patterns("tokenizer*"), dirs_exist_ok=True)
    with pytest.raises(LanguageError, match="lacks its tokenizer's vocabulary"):
        load(tmp_path)


@pytest.mark.parametrize("fault", [TypeError("no pooling"), LanguageError("no vocabulary")])
def test_a_download_that_was_cut_off_is_finished(fault):
    def loader(local):
        if local:
            raise fault
        return "whole"

    assert loading.load("text encoder", "example/cut-off", loader, Progress()) == "whole"


def test_a_gated_repository_says_to_log_in(monkeypatch):
    def refuse(*_, **__):
        raise GatedRepoError("401", response=Mock())

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    monkeypatch.setattr("transformers.utils.hub.hf_hub_download", refuse)
    for opening in (load, lambda name: load_pretrained(name, Progress())):
        with pytest.raises(EvergrowError, match=r"example/gated is gated.*hf auth login"):
            opening("example/gated")
