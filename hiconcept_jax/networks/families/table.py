"""The table of families, by the model_type in config.json."""

from hiconcept_jax.networks.families import bert, llama, t5
from hiconcept_jax.networks.families.family import Family

FAMILIES: dict[str, Family] = {
    "bert": bert.family("Bert", bert.BERT),
    "distilbert": bert.family("DistilBert", bert.DISTILBERT),
    "roberta": bert.family("Roberta", bert.ROBERTA),
    "xlm-roberta": bert.family("XLMRoberta", bert.ROBERTA),
    "llama": llama.family("Llama", llama.LLAMA),
    "mistral": llama.family("Mistral", llama.MISTRAL),
    "qwen2": llama.family("Qwen2", llama.QWEN2),
    "t5": t5.FAMILY,
}
