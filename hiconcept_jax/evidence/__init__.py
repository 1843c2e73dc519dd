"""Tests claims against the real model: text edits, their controls, and statistics."""
