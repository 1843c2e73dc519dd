"""A program that was written against a release keeps working. Never delete a promised line."""

from tests.compatibility.surface import PROMISED, surface

PROMISES, TODAY = set(PROMISED.read_text().splitlines()), set(surface())


def test_nothing_that_was_promised_has_gone():
    assert sorted(PROMISES - TODAY) == []


def test_what_is_new_is_promised_too():
    assert sorted(TODAY - PROMISES) == [], "See tests/compatibility/surface.py."
