"""Makes users' text harmless to a terminal."""

import re

# Control characters could move the cursor, and direction overrides could reorder the line.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _UNSAFE.sub("\ufffd", text.replace("\r\n", "\n"))


def say(text: str) -> None:
    """Prints a line on standard output."""
    print(printable(text))


def print_json(document: str) -> None:
    """Prints JSON with those characters escaped, so that a parser still gets them."""
    print(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", document), flush=True)
