"""Reads original texts beside their edits."""

from pathlib import Path

from hiconcept_jax.core.errors import require
from hiconcept_jax.data.columns import text_column
from hiconcept_jax.data.load import column_texts
from hiconcept_jax.data.readers.local import read_table
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.data.table import fold, is_blank

_ORIGINAL, _EDITED = (
    ("original", "original text"),
    ("edited", "edited text", "edit", "counterfactual"),
)
_GROUP = ("pair id", "batch id", "original id")


def read_pairs(path: str | Path) -> list[tuple[str, str]]:
    """A row for each pair, or a row for each text with an id that joins edits to an original."""
    table = read_table(path)
    columns = {fold(name): index for index, name in enumerate(table.names)}

    def find(names: tuple[str, ...]) -> int | None:
        return next((columns[name] for name in names if name in columns), None)

    original, edited, group = find(_ORIGINAL), find(_EDITED), find(_GROUP)
    if original is not None and edited is not None:
        pairs = list(zip(column_texts(table, original), column_texts(table, edited), strict=True))
    else:
        require(
            group is not None,
            f"{path} needs the columns original and edited, or a text column and a pair_id that "
            f"joins each original to the edits after it. It has: {', '.join(table.names)}.",
        )
        firsts: dict[str, str] = {}
        texts = column_texts(table, text_column(table, DataSettings()))
        keyed = zip(table.columns[group or 0], texts, strict=True)
        pairs = [
            (firsts.setdefault(str(key), text), text) for key, text in keyed if not is_blank(key)
        ]
    pairs = [(before, after) for before, after in pairs if before and after and before != after]
    require(len(pairs) >= 3, f"{path} holds {len(pairs)} pairs of different texts. Give 3 or more.")
    return pairs
