"""Reads named arrays from .npz and safetensors files, without ever unpickling."""

import tokenize
import zipfile
import zlib
from pathlib import Path

import numpy as np

from hiconcept_jax.base.errors import UserError, require

# NumPy parses an array's header as Python source, and allocates the size that it states.
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, RuntimeError, OverflowError, MemoryError),
    *(AttributeError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


def is_array_file(name: str) -> bool:
    return Path(name).suffix.lower() in (".npz", ".safetensors")


def read_arrays(
    name: str, *, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, np.ndarray]:
    import ml_dtypes  # noqa: F401  # Teaches NumPy bfloat16, which safetensors needs.
    from safetensors import SafetensorError, safe_open

    path, wanted = Path(name).expanduser(), (*required, *optional)
    require(path.is_file(), f"There is no file {name}.")
    try:
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                present = list(archive)
                arrays = {key: archive[key] for key in wanted if key in present}
        else:
            with safe_open(path, "numpy") as file:
                present = list(file.keys())
                arrays = {key: file.get_tensor(key) for key in wanted if key in present}
    except (*_DAMAGE, SafetensorError) as error:
        raise UserError(
            f"{name} cannot be read ({error}). Save plain arrays of numbers or of str, not objects."
        ) from error
    # NumPy returns the bytes of a member that is no array.
    require(
        all(isinstance(array, np.ndarray) for array in arrays.values()),
        f"{name} is damaged. Save it again.",
    )
    missing = [key for key in required if key not in arrays]
    require(
        not missing,
        f"{name} has no array named {' or '.join(missing)}. It holds: {', '.join(present[:12])}.",
    )
    return arrays
