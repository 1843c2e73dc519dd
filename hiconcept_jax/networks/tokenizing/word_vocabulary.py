"""A vocabulary of whole words, for networks that are trained from scratch."""

import collections
from collections.abc import Sequence

import tokenizers
from tokenizers import normalizers, pre_tokenizers, processors

from hiconcept_jax.networks.tokenizing.tokens import Tokenizer, TokenizerDescription
from hiconcept_jax.text.pairs import PAIR_SEPARATOR

SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]")


def build_vocabulary(texts: Sequence[str], size: int) -> str:
    """The content of a tokenizer.json with the most frequent words."""
    normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    # Splitting each distinct chunk once is much faster than splitting every text.
    chunks = collections.Counter(
        chunk for text in texts for chunk in text.replace(PAIR_SEPARATOR, " ").split()
    )
    counts: collections.Counter[str] = collections.Counter()
    for chunk, count in chunks.items():
        for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(chunk)):
            counts[word] += count
    # Words seen once stay unknown, which is how [UNK] gets trained.
    words = [word for word, count in counts.most_common(size) if count > 1]
    ids = {word: index for index, word in enumerate([*SPECIAL, *words])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token="[UNK]"))
    backend.normalizer, backend.pre_tokenizer = normalizer, splitter
    # [CLS] gives even an empty text one position.
    backend.post_processor = processors.TemplateProcessing(
        single="[CLS] $A",
        pair="[CLS] $A [SEP] $B",
        special_tokens=[(token, ids[token]) for token in ("[CLS]", "[SEP]")],
    )
    return backend.to_str()


def word_tokenizer(vocabulary: str, max_length: int) -> Tokenizer:
    """Reads that file directly: transformers has nothing to add to it."""
    return Tokenizer(TokenizerDescription(vocabulary, SPECIAL.index("[PAD]")), max_length)
