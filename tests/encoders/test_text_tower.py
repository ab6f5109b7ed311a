import json
import shutil

import huggingface_hub
import numpy as np
import pytest

from evergrow import BackboneError, LanguageError
from evergrow.encoders.names import embed_classes
from support import open_pretrained

COMMIT = "a" * 40


def tower_of(source):
    return open_pretrained(source).pretraining.text_tower


def update_json(file, **entries):
    file.write_text(json.dumps(json.loads(file.read_text()) | entries))


@pytest.mark.parametrize("token", ["[PAD]", {"content": "[PAD]"}])
def test_a_folder_that_was_saved_again_pads_with_the_tokenizers_own_token(siglip, tmp_path, token):
    folder = shutil.copytree(siglip, tmp_path / "again")
    # In SigLIP 2, too, the pad_token_id of config.json is the token that ends a text.
    text_config = json.loads((folder / "config.json").read_text())["text_config"]
    update_json(folder / "config.json", text_config=text_config | {"pad_token_id": 3})
    update_json(folder / "tokenizer.json", padding=None)
    update_json(folder / "tokenizer_config.json", pad_token=token)
    assert np.array_equal(tower_of(folder).embed(["red"]), tower_of(siglip).embed(["red"]))
    update_json(folder / "tokenizer_config.json", pad_token=None)
    with pytest.raises(BackboneError, match="names no pad_token"):
        tower_of(folder).embed(["red"])


def test_a_long_text_is_refused_or_cut(siglip):
    with pytest.raises(LanguageError, match="longer than the 14 tokens"):
        tower_of(siglip).embed(["long " * 50])
    cut, just_fitting = tower_of(siglip).embed(["long " * 50, "long " * 12], cut=True)
    assert np.array_equal(cut, just_fitting)


def test_a_class_without_words_gets_zeros(siglip):
    vectors = embed_classes(tower_of(siglip), ["red", None, "green"], width=32, cut=False)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 0, 1])


def test_names_can_be_read_offline_once_the_tokenizer_is_fetched(siglip, tmp_path, monkeypatch, caplog):
    snapshot = tmp_path / "models--example--siglip/snapshots" / COMMIT
    snapshot.mkdir(parents=True)
    online = True

    def download(name, filename, **_):
        if not online:
            raise ConnectionError
        return shutil.copy(siglip / filename, snapshot)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    tower = tower_of(f"example/siglip@{COMMIT}")

    online = False
    tower.fetch()
    assert "tokenizer of example/siglip could not be fetched" in caplog.text

    online = True
    tower.fetch()
    online = False
    assert np.array_equal(tower.embed(["red"]), tower_of(siglip).embed(["red"]))
