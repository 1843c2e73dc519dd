"""Lists the packages; everything else is in pyproject.toml.

The presets stay in the top-level configs/ folder, where people look for them, and ship as
`hiconcept_jax.presets`. That mapping can't be combined with automatic discovery in pyproject.toml.
"""

from setuptools import find_namespace_packages, setup

PRESETS = "hiconcept_jax.presets"

code = find_namespace_packages(include=["hiconcept_jax", "hiconcept_jax.*"])
preset_folders = [f"{PRESETS}.{name}" for name in find_namespace_packages("configs")]

setup(
    packages=[*code, PRESETS, *preset_folders],
    package_dir={"hiconcept_jax": "hiconcept_jax", PRESETS: "configs"},
    package_data={"": ["*.html", "*.css", "*.js", "py.typed"]},
)
