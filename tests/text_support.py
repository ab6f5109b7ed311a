"""Tiny random text models."""

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from support import COLOURS, scrambled

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "photo", "of", "or", ".", *COLOURS, "round", "long", "flat"]
SHAPE = {
    "vocab_size": len(WORDS),
    "hidden_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "pad_token_id": 0,
}
MOST_TOKENS = 14


def save_tokenizer(folder):
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: place for place, word in enumerate(WORDS)}, "[UNK]"))
    words.normalizer = normalizers.Lowercase()
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=[("[CLS]", 2), ("[SEP]", 3)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words, pad_token="[PAD]", unk_token="[UNK]", model_max_length=MOST_TOKENS
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def save_tiny_bert(folder):
    from transformers import BertConfig, BertModel

    model = scrambled(BertModel(BertConfig(**SHAPE)))
    model.embeddings.word_embeddings.weight.data[9:] *= 30  # so that sentences with one other word differ
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return folder
