"""A language model that runs on this machine with transformers, for `evergrow describe` without `--endpoint`."""

from functools import partial
from typing import Any

import torch

from evergrow.research.language.descriptions import Messages
from evergrow.research.language.loading import load_model, quiet_transformers, require_vocabulary, require_weights
from evergrow.utils.hardware import Hardware
from evergrow.utils.reporting import Progress

MAX_ANSWER_TOKENS = 160


class LocalModel:
    """A `LanguageModel` loaded from a folder or by its name on Hugging Face."""

    def __init__(self, name: str, hardware: Hardware, progress: Progress) -> None:
        dtype = getattr(torch, hardware.precision)
        tokenizer, model = load_model("language model", name, partial(_load, name, dtype), progress)
        self.tokenizer = tokenizer
        self.model = model.to(hardware.device)

    def __call__(self, messages: Messages, attempt: int) -> str:
        """Return the model's answer. The first attempt decodes greedily, and later ones sample to get a new answer."""
        inputs = self._tokenize(messages).to(self.model.device)
        with quiet_transformers():  # this also restores the global random state
            torch.default_generator.manual_seed(attempt)
            outputs = self.model.generate(**inputs, max_new_tokens=MAX_ANSWER_TOKENS, do_sample=attempt > 0)

        answer_tokens = outputs[0]
        if not self.model.config.is_encoder_decoder:  # a decoder-only model's output starts with the prompt
            prompt_length = inputs["input_ids"].shape[1]
            answer_tokens = answer_tokens[prompt_length:]
        answer = self.tokenizer.decode(answer_tokens, skip_special_tokens=True)
        if len(answer_tokens) >= MAX_ANSWER_TOKENS:
            return answer.rpartition("\n")[0]  # drop the last line, which was truncated
        return answer

    def _tokenize(self, messages: Messages) -> Any:
        if not self.tokenizer.chat_template:
            prompt = "".join(f"{message['content']}\n" for message in messages)
            return self.tokenizer(prompt, add_special_tokens=True, return_tensors="pt")
        # A reasoning model would spend all of its tokens on thinking. Other models' templates ignore enable_thinking.
        prompt = self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, tokenize=False, enable_thinking=False
        )
        return self.tokenizer(prompt, add_special_tokens=False, return_tensors="pt")


def _load(name: str, dtype: torch.dtype, local_files_only: bool) -> tuple[Any, Any]:
    """Return the tokenizer and the model."""
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

    hub_options = {"local_files_only": local_files_only, "trust_remote_code": False}
    config = AutoConfig.from_pretrained(name, **hub_options)
    model_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    model, loading_info = model_class.from_pretrained(name, dtype=dtype, output_loading_info=True, **hub_options)
    require_weights(name, loading_info["missing_keys"])
    tokenizer = AutoTokenizer.from_pretrained(name, **hub_options)
    require_vocabulary(name, tokenizer)
    return tokenizer, model
