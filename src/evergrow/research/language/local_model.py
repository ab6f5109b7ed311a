"""A language model that runs here, with transformers."""

from functools import partial
from typing import Any

import torch

from evergrow.research.language.answers import Messages
from evergrow.research.language.loading import load, quietly, require_vocabulary, require_weights
from evergrow.utils.hardware import Hardware
from evergrow.utils.progress import Progress

MOST_TOKENS = 160


class LocalModel:
    def __init__(self, name: str, hardware: Hardware, progress: Progress) -> None:
        dtype = getattr(torch, hardware.precision)
        self.tokenizer, model = load("language model", name, partial(_load, name, dtype), progress)
        self.model = model.to(hardware.device)

    def __call__(self, messages: Messages, attempt: int) -> str:
        """The first attempt takes the likeliest words. Later ones sample, or they would only repeat it."""
        if self.tokenizer.chat_template:
            # A model that can think would spend all its tokens on that. Other templates ignore the switch.
            text = self.tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, tokenize=False, enable_thinking=False
            )
        else:
            text = "".join(f"{message['content']}\n" for message in messages)
        inputs = self.tokenizer(text, add_special_tokens=not self.tokenizer.chat_template, return_tensors="pt")
        with quietly():
            torch.default_generator.manual_seed(attempt)
            output = self.model.generate(
                **inputs.to(self.model.device), max_new_tokens=MOST_TOKENS, do_sample=attempt > 0
            )[0]
        new = output if self.model.config.is_encoder_decoder else output[inputs["input_ids"].shape[1] :]
        answer = self.tokenizer.decode(new, skip_special_tokens=True)
        return answer.rpartition("\n")[0] if len(new) >= MOST_TOKENS else answer  # less the line that was cut off


def _load(name: str, dtype: torch.dtype, local: bool) -> tuple[Any, Any]:
    import transformers

    where = {"local_files_only": local, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(name, **where)
    kind: Any = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    model, report = kind.from_pretrained(name, dtype=dtype, output_loading_info=True, **where)
    require_weights(name, report["missing_keys"])
    require_vocabulary(name, tokenizer := transformers.AutoTokenizer.from_pretrained(name, **where))
    return tokenizer, model
