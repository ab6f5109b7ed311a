"""Text encoders against the outputs of transformers, and the errors when one cannot be loaded."""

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
from evergrow.research.language.encoders import load_text_encoder
from evergrow.research.language.loading import load_model
from evergrow.utils.reporting import Progress
from support import open_pretrained, scrambled
from text_support import MOST_TOKENS, SHAPE, save_tokenizer

TEXTS = ["red", "A photo of green or blue."]
TEXT_TOWER_CONFIG = SHAPE | {"max_position_embeddings": MOST_TOKENS, "bos_token_id": 2, "eos_token_id": 3}
VISION_TOWER_CONFIG = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
BLANK_IMAGE = torch.zeros(1, 3, 224, 224)
"""CLIP and SigLIP in transformers need an image in order to return text embeddings."""


def load(name):
    return load_text_encoder(str(name), Progress())


def save_with_random_weights(model, folder):
    """Save a model and a tokenizer to `folder`, and return the tokenizer."""
    scrambled(model).save_pretrained(folder)
    return save_tokenizer(folder)


def new_clip():
    config = transformers.CLIPConfig(
        text_config=TEXT_TOWER_CONFIG, vision_config=VISION_TOWER_CONFIG, projection_dim=12
    )
    return transformers.CLIPModel(config)


@pytest.mark.parametrize("family", ["Bert", "Roberta"])
def test_a_masked_language_model_is_mean_pooled_without_printing_or_using_random_numbers(tmp_path, capfd, family):
    config = getattr(transformers, f"{family}Config")(**SHAPE)
    model = getattr(transformers, f"{family}ForMaskedLM")(config)
    tokenizer = save_with_random_weights(model, tmp_path)
    token_means = []
    for text in TEXTS:
        token_ids = tokenizer(text, return_tensors="pt")["input_ids"]
        token_means.append(model.base_model(token_ids).last_hidden_state[0].mean(0))
    capfd.readouterr()
    random_state = torch.get_rng_state()

    assert_close(load(tmp_path).embed(TEXTS), F.normalize(torch.stack(token_means)))
    printed = capfd.readouterr()
    assert printed.out + printed.err == ""
    assert torch.equal(torch.get_rng_state(), random_state)


def test_clip_embeds_with_its_text_tower_and_projection(tmp_path):
    model = new_clip()
    tokenizer = save_with_random_weights(model, tmp_path)
    tokens = tokenizer(TEXTS, padding=True, return_tensors="pt")
    expected = model(tokens["input_ids"], BLANK_IMAGE, tokens["attention_mask"]).text_embeds

    encoder = load(tmp_path)
    assert_close(encoder.embed(TEXTS), expected)
    assert encoder.max_tokens == MOST_TOKENS


def test_a_checkpoint_with_missing_weights_is_refused(tmp_path):
    model = new_clip()
    weights = {name: tensor for name, tensor in model.state_dict().items() if "text_projection" not in name}
    model.save_pretrained(tmp_path, state_dict=weights)
    save_tokenizer(tmp_path)
    with pytest.raises(LanguageError, match="lacks the weight text_projection"):
        load(tmp_path)


def test_siglip_reads_lower_case_words_padded_to_its_full_length(tmp_path):
    config = transformers.SiglipConfig(text_config=TEXT_TOWER_CONFIG, vision_config=VISION_TOWER_CONFIG)
    model = transformers.SiglipModel(config)
    tokenizer = save_with_random_weights(model, tmp_path)
    tokens = tokenizer(["red", "a photo of long blue"], padding="max_length", return_tensors="pt")
    expected = model(tokens["input_ids"], BLANK_IMAGE).text_embeds
    assert_close(load(tmp_path).embed(["red", "A photo of long_blue."]), expected)


def test_a_real_sentence_transformer_works_offline_and_finds_similar_phrases(monkeypatch):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    load(name)  # downloads the model if it is not cached
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    beak, bill, tyres = load(name).embed(["long curved beak", "long hooked bird bill", "rubber tyres"])
    assert beak @ bill > beak @ tyres + 0.2


def test_a_text_that_is_too_long_is_refused_instead_of_truncated(bert):
    with pytest.raises(LanguageError, match=f"longer than the {MOST_TOKENS} tokens"):
        load(bert).embed(["red " * 13])


def test_the_error_names_an_encoder_that_cannot_be_loaded(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    for name in ("example/absent", tmp_path):
        with pytest.raises(LanguageError, match=f"text encoder {name} cannot be loaded"):
            load(name)


def test_an_encoder_without_its_vocabulary_is_refused(bert, tmp_path):
    shutil.copytree(bert, tmp_path, ignore=shutil.ignore_patterns("tokenizer*"), dirs_exist_ok=True)
    with pytest.raises(LanguageError, match="lacks its tokenizer's vocabulary"):
        load(tmp_path)


@pytest.mark.parametrize("local_error", [TypeError("no pooling"), LanguageError("no vocabulary")])
def test_an_interrupted_download_is_completed_from_the_hub(local_error):
    def loader(local_files_only):
        if local_files_only:
            raise local_error
        return "the complete model"

    assert load_model("text encoder", "example/interrupted", loader, Progress()) == "the complete model"


@pytest.mark.parametrize("open_model", [load, open_pretrained], ids=["text encoder", "backbone"])
def test_the_error_for_a_gated_repository_says_how_to_log_in(monkeypatch, open_model):
    refuse = Mock(side_effect=GatedRepoError("401", response=Mock()))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    monkeypatch.setattr("transformers.utils.hub.hf_hub_download", refuse)
    with pytest.raises(EvergrowError, match=r"example/gated is gated.*hf auth login"):
        open_model("example/gated")
