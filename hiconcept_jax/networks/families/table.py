"""The table of families, by the model_type in config.json."""

from hiconcept_jax.networks.families import bert, llama, t5
from hiconcept_jax.networks.families.layout import Layout

FAMILIES: dict[str, type[Layout]] = {
    "bert": bert.BertLayout,
    "distilbert": bert.DistilBertLayout,
    "roberta": bert.RobertaLayout,
    "xlm-roberta": bert.XLMRobertaLayout,
    "llama": llama.LlamaLayout,
    "mistral": llama.MistralLayout,
    "qwen2": llama.Qwen2Layout,
    "t5": t5.T5Layout,
}
