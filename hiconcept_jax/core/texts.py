"""A sentence pair travels as one string, so that only a tokenizer needs to know about pairs."""

PAIR_SEPARATOR = "\x1f"  # ASCII's unit separator. Readers replace it in users' own text.


def join_pair(first: str, second: str) -> str:
    return first + PAIR_SEPARATOR + second


def split_pair(text: str) -> tuple[str, str | None]:
    first, separator, second = text.partition(PAIR_SEPARATOR)
    return first, second if separator else None
