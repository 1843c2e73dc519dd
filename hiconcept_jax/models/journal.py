"""A classifier's answers for edited texts, kept on the disk so that a killed job loses few."""

import hashlib
import io
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from hiconcept_jax.base import files, hosts
from hiconcept_jax.base.array_files import read_arrays
from hiconcept_jax.base.errors import UserError

Classify = Callable[[Sequence[str]], Float[np.ndarray, "N C"]]

logger = logging.getLogger(__name__)


class Journal:
    """Wraps a function of texts. It runs only those that no file in the folder answers."""

    def __init__(self, classify: Classify, folder: Path, seconds: float) -> None:
        self._classify, self._folder, self._seconds = classify, folder, seconds
        self._known: dict[int, np.ndarray] = {}
        self._unsaved: list[int] = []
        self._saved_at = time.monotonic()
        folder.mkdir(parents=True, exist_ok=True)
        files.remove(*folder.glob("*.partial"))  # Of a killed job.
        for path in sorted(folder.glob("*.npz")):
            try:
                saved = read_arrays(str(path), required=("keys", "answers"))
            except UserError:
                logger.warning("Ignoring the saved edits in %s, which can't be read", path)
                continue
            self._known.update(zip(saved["keys"].tolist(), saved["answers"], strict=True))

    def __call__(self, texts: Sequence[str]) -> Float[np.ndarray, "N C"]:
        keys = list(map(_key, texts))
        if new := {k: text for k, text in zip(keys, texts, strict=True) if k not in self._known}:
            self._known.update(zip(new, self._classify(list(new.values())), strict=True))
            self._unsaved += new
            if hosts.largest(time.monotonic() - self._saved_at >= self._seconds):
                self.save()
        return np.array([self._known[key] for key in keys])

    def save(self) -> None:
        if self._unsaved:
            content, answers = io.BytesIO(), [self._known[key] for key in self._unsaved]
            np.savez(content, keys=np.array(self._unsaved, np.uint64), answers=answers)
            files.write_bytes(self._folder / f"{self._unsaved[0]:016x}.npz", content.getvalue())
        self._unsaved, self._saved_at = [], time.monotonic()


def _key(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())
