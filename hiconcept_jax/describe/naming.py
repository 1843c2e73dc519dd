"""Optional concept names from a language model (Appendix F). They are model-labelled."""

import dataclasses
import json
import logging
import os
import urllib.request
from collections.abc import Callable, Sequence

from hiconcept_jax.core.errors import require

Chat = Callable[[list[dict[str, str]]], str]

_QUESTION = (
    "These keywords describe one concept that a text classifier uses: {keywords}\n"
    "Name the concept in at most four words. Reply with the name alone."
)
_MOST_TOKENS, _MOST_CHARACTERS, _MOST_BYTES = 24, 60, 1 << 20
_TIMEOUT_SECONDS = 60

logger = logging.getLogger(__name__)


KEY_VARIABLE = "HICONCEPT_NAMING_KEY"


@dataclasses.dataclass(frozen=True)
class NamingSettings:
    """Settings under `naming.`."""

    # An instruction model: a Hub id or a folder, or its name at the endpoint. Empty: no names.
    model: str = ""
    endpoint: str = ""  # An OpenAI-compatible base URL, such as http://localhost:8000/v1.

    def __post_init__(self) -> None:
        if not self.endpoint:
            return
        require(
            self.endpoint.startswith(("http://", "https://")),
            "naming.endpoint must start with http:// or https://.",
        )
        # Settings are saved in the run directory, which people share.
        require(
            "@" not in self.endpoint.split("/")[2],
            f"naming.endpoint must hold no password. Put the key in ${KEY_VARIABLE}.",
        )


def name_concepts(naming: NamingSettings, keywords: Sequence[Sequence[str]]) -> list[str | None]:
    """A name for each list of keywords, or None. A failure only warns."""
    names: list[str | None] = [None] * len(keywords)
    if not (naming.model or naming.endpoint):
        return names
    try:
        chat = _remote(naming) if naming.endpoint else _local(naming)
        for index, words in enumerate(keywords):
            if words:
                question = _QUESTION.format(keywords=", ".join(words))
                names[index] = _tidy(chat([{"role": "user", "content": question}]))
    except Exception as error:  # Names are an extra: nothing here may cost the user a run.
        reason = str(error).strip().partition("\n")[0][:200]
        if key := _key():
            reason = reason.replace(key, "…")
        logger.warning(
            "Some concepts stay unnamed (%s: %s). Check naming.model and naming.endpoint.",
            *(type(error).__name__, reason),
        )
    return names


def _remote(naming: NamingSettings) -> Chat:
    """Returns a function that asks the endpoint.

    `huggingface_hub.InferenceClient` won't do: it sends the user's Hub token where there is no
    key, adds "/v1" to other base URLs, and refuses even a local endpoint under HF_HUB_OFFLINE.
    """
    url = naming.endpoint.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"

    def chat(messages: list[dict[str, str]]) -> str:
        body = {"model": naming.model, "messages": messages, "temperature": 0}
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        if key := _key():  # A redirect must not carry the key to another host.
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            return json.loads(response.read(_MOST_BYTES))["choices"][0]["message"]["content"]

    return chat


def _local(naming: NamingSettings) -> Chat:
    import torch  # noqa: F401  (Its absence is the clearest thing to report.)
    from transformers import pipeline

    generate = pipeline("text-generation", naming.model, trust_remote_code=False)

    def chat(messages: list[dict[str, str]]) -> str:
        replies = generate(messages, max_new_tokens=_MOST_TOKENS, do_sample=False)
        return replies[0]["generated_text"][-1]["content"]

    return chat


def _key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def _tidy(reply: str) -> str | None:
    line = reply.rpartition("</think>")[2].strip().partition("\n")[0]
    return "".join(filter(str.isprintable, line)).strip(" \"'*.“”")[:_MOST_CHARACTERS] or None
