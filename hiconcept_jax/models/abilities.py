"""What a classifier can offer. Each method asks for the least that it needs."""

import enum


class Ability(enum.StrEnum):
    """Each value completes the sentence "This needs ..."."""

    TEXT = "a model that can read a new text"
    WORDS = "a classifier that reads words"
    TOKENS = "a model with a tokenizer"
    SPLIT = "a model that ends in a linear layer and shows what feeds it"
    PICTURES = "a classifier that reads pictures"
    GRADIENTS = "a text model that runs in Flax"
    ATTENTION = "a transformer that runs in Flax"
    LAST_ATTENTION = "a Flax transformer whose prediction is read from its last block"
    ENCODER_BLOCKS = "a BERT-like model"
    LSTM_GATES = "an LSTM classifier"
