"""SmolLM2-135M, with eight in-context examples, on 1,000 AG-News articles.

python -m hiconcept_jax.train --config=configs/ag_news_llama.py

About 5 minutes on two cores. Expect a classifier accuracy near 0.49, a recovering accuracy
near 0.90 and CACE near 0.02.
"""

from ml_collections import ConfigDict

from hiconcept_jax import default_config

PROMPT = """\
Each news article is followed by its section: Politics, Sports, Finance or Technology.

Article: Late goal seals title The visitors won 2-1 to clinch the league with a game to spare.
Section: Sports

Article: Blast kills nine in capital (AP) AP - Police blamed rebels for a bomb near a market.
Section: Politics

Article: Sony unveils music player (Reuters) Reuters - The company will sell the device online.
Section: Technology

Article: Retailer lifts forecast Shares rose 6 percent after quarterly profit beat estimates.
Section: Finance

Article: Probe reaches Saturn Scientists said on Friday that its first pictures had arrived.
Section: Technology

Article: Coach quits after losing run (AP) AP - The team said it would name a successor soon.
Section: Sports

Article: Border talks resume Ministers of both countries met on Monday to extend the ceasefire.
Section: Politics

Article: Microsoft patches browser The firm said its update protects corporate customers.
Section: Technology

Article: {text}
Section:"""


def get_config() -> ConfigDict:
    config = default_config()
    config.model.name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    config.model.prompt = PROMPT
    config.model.label_words = ("Politics", "Sports", "Finance", "Technology")
    config.model.class_names = ("World", "Sports", "Business", "Sci/Tech")
    config.model.max_length = 360  # The prompt, and about 128 tokens of text.
    config.data.source = "fancyzhx/ag_news"
    config.data.max_rows = 1000
    # A prompted model's answer is a small part of its last vector, which a threshold would hide.
    config.concepts.update(threshold=0.0, conceptshap_threshold=0.0, removal="sampled")
    config.concepts.update(prediction_weight=20.0, causal_weight=5.0)
    return config
