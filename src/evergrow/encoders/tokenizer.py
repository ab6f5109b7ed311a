"""Loading a tokenizer quickly, with only the part of its vocabulary that some texts can use.

Loading all 256,000 tokens of SigLIP 2 takes a second and 400 MB, and blocks every other thread meanwhile. But
byte-pair encoding (BPE) only ever joins neighbouring tokens, so each token that it makes is a substring of the text. A
tokenizer without the other tokens therefore gives the same result. The vocabulary is cached in a form that is quick to
filter, which is called its *index*.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from tokenizers import Tokenizer

from evergrow.encoders.cache import cached_result

MAX_CHARACTERS = 50_000
"""For more text than this, loading the whole vocabulary is as quick as filtering it."""
BYTE_TOKEN_PREFIX = "<0x"
"""A character that is not in the vocabulary is spelled with tokens such as <0xE2>."""


def load_tokenizer(file: Path, texts: Sequence[str]) -> Tokenizer:
    """Return a tokenizer that encodes these texts as the one in a `tokenizer.json` does. It is of no use for others."""
    index = cached_result(file, "index", lambda: _build_index(json.loads(file.read_bytes())))
    if not index or sum(map(len, texts)) > MAX_CHARACTERS:
        return Tokenizer.from_file(str(file))

    arrays = safetensors.numpy.load(index)
    config, tokens = json.loads(arrays["json"].tobytes())
    normalizer = Tokenizer.from_str(json.dumps(config)).normalizer
    normalised_texts = [normalizer.normalize_str(text) for text in texts] if normalizer else texts
    substrings = _substrings(normalised_texts, max(map(len, tokens)))
    is_needed = np.array([token in substrings for token in tokens])

    model = config["model"]
    model["vocab"] |= {tokens[token_id]: token_id for token_id in np.flatnonzero(is_needed).tolist()}
    merges = arrays["merges"][is_needed[arrays["merges"]].all(1)]
    model["merges"] = [(tokens[left], tokens[right]) for left, right, _ in merges.tolist()]
    return Tokenizer.from_str(json.dumps(config))


def _build_index(config: dict[str, Any]) -> bytes:
    """Return a safetensors file with two arrays, or nothing if this kind of tokenizer cannot be filtered.

    - `json`: the configuration with only the tokens that any text may need, and a list of all tokens by their ids.
    - `merges`: the ids of the left, the right and the joined token of each merge, in the order of their priority.
    """
    if not _makes_only_substrings(config):
        return b""
    model = config["model"]
    ids = model["vocab"]
    tokens = [""] * (max(ids.values()) + 1)
    for token, token_id in ids.items():
        tokens[token_id] = token
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    merges = np.array([(ids[left], ids[right], ids[left + right]) for left, right in pairs], np.int32).reshape(-1, 3)

    special = {token["content"]: token["id"] for token in config["added_tokens"]}
    special |= {
        token: ids[token] for token in ids if token.startswith(BYTE_TOKEN_PREFIX) or token == model["unk_token"]
    }
    without_vocabulary = config | {"model": model | {"vocab": special, "merges": []}}
    content = json.dumps([without_vocabulary, tokens], ensure_ascii=False).encode()
    return safetensors.numpy.save({"json": np.frombuffer(content, np.uint8), "merges": merges})


def _makes_only_substrings(config: dict[str, Any]) -> bool:
    """Return whether a tokenizer is of SigLIP 2's kind: it uses BPE, and adds no characters of its own."""
    model = config["model"]
    if model.get("type") != "BPE" or model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        return False
    steps = [config.get("normalizer"), config.get("pre_tokenizer")]
    return all(step["type"] in ("Replace", "Split") for step in steps if step)


def _substrings(texts: Sequence[str], max_length: int) -> set[str]:
    return {
        text[start : start + length]
        for text in texts
        for start in range(len(text))
        for length in range(1, max_length + 1)
    }
