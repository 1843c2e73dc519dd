"""The paper's Llama 7B on AG-News articles (Appendix H.3), with a prompt of our own.

python -m hiconcept_jax.train --config=configs/paper/ag_news_llama.py

It needs an accelerator that holds 14 GB of weights, and has not been run.
"""

from ml_collections import ConfigDict

from hiconcept_jax import default_config
from hiconcept_jax.pipeline.paper import use_paper_settings

PROMPT = """\
Each news article is followed by its section: World, Sports, Business or Technology.

Article: Late goal seals title The visitors won 2-1 to clinch the league with a game to spare.
Section: Sports

Article: Blast kills nine in capital (AP) AP - Police blamed rebels for a bomb near a market.
Section: World

Article: Sony unveils music player (Reuters) Reuters - The company will sell the device online.
Section: Technology

Article: Retailer lifts forecast Shares rose 6 percent after quarterly profit beat estimates.
Section: Business

Article: Probe reaches Saturn Scientists said on Friday that its first pictures had arrived.
Section: Technology

Article: Coach quits after losing run (AP) AP - The team said it would name a successor soon.
Section: Sports

Article: Border talks resume Ministers of both countries met on Monday to extend the ceasefire.
Section: World

Article: Microsoft patches browser The firm said its update protects corporate customers.
Section: Technology

Article: {text}
Section:"""


def get_config() -> ConfigDict:
    config = default_config()
    config.model.name = "huggyllama/llama-7b"
    config.model.dtype = "bfloat16"
    config.model.prompt = PROMPT
    config.model.label_words = ("World", "Sports", "Business", "Technology")
    config.model.class_names = ("World", "Sports", "Business", "Sci/Tech")
    config.model.max_length = 740  # The prompt, and about 500 tokens of text.
    config.data.source = "fancyzhx/ag_news"
    use_paper_settings(config, train_rows=84_000)
    return config
