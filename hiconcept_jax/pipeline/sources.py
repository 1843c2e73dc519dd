"""Opens the rows that `data.source` names."""

from collections.abc import Sequence

from hiconcept_jax.core.outputs import Output
from hiconcept_jax.data.examples import Examples
from hiconcept_jax.data.load import load_examples
from hiconcept_jax.data.settings import DataSettings
from hiconcept_jax.toy.benchmark import toy_examples

# The sources that are generated, not read.
GENERATED = {"toy": toy_examples}


def open_examples(settings: DataSettings, class_names: Sequence[str], output: Output) -> Examples:
    """Returns the rows. With no `class_names`, the classes come from the data."""
    return GENERATED.get(settings.source, load_examples)(settings, class_names, output)
