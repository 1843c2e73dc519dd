"""Refuses an extraction that cannot fit on the disk, before it starts."""

import logging
import shutil
from pathlib import Path

from hiconcept_jax.base.errors import require
from hiconcept_jax.core.memory import in_words

logger = logging.getLogger(__name__)


def require_disk(folder: Path, positions: int, width: int) -> None:
    needed, free = positions * (4 * width + 8), shutil.disk_usage(folder).free
    if needed >= 1e8:
        logger.info("The store needs about %s more", in_words(needed))
    require(
        needed <= free,
        f"The activations need about {in_words(needed)}, but {folder} has {in_words(free)} free. "
        "Move cache_dir, or lower data.max_rows or model.max_length.",
    )
