"""Optional concept names from a language model (Appendix F). They are model-labelled."""

import dataclasses
import json
import logging
import os
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Sequence

from hiconcept_jax.base.errors import require

Chat = Callable[[list[dict[str, str]]], str]

_QUESTION = (
    "These keywords describe one concept that a text classifier uses: {keywords}\n"
    "Name the concept in at most four words. Reply with the name alone."
)
_MOST_TOKENS, _MOST_CHARACTERS, _MOST_BYTES = 24, 60, 1 << 20
_TIMEOUT_SECONDS = 60
_BAD_REQUEST, _BUSY = (400, 422), (429, 502, 503, 504)
_WAITS = (2, 8, 30)  # Seconds before each further try, unless the server asks for others.
_MOST_UNANSWERED = 3  # In a row. A server that is down must not cost a timeout for each concept.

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
        chat = _Endpoint(naming) if naming.endpoint else _local(naming)
    except Exception as error:  # Names are an extra: nothing here may cost the user a run.
        logger.warning("The concepts stay unnamed (%s). Check naming.model.", _reason(error))
        return names
    unanswered = 0
    for index, words in enumerate(keywords):
        if not words:
            continue
        question = _QUESTION.format(keywords=", ".join(words))
        try:
            names[index], unanswered = _tidy(chat([{"role": "user", "content": question}])), 0
        except Exception as error:
            logger.warning("No name for %s (%s).", ", ".join(words[:3]), _reason(error))
            unanswered = unanswered + 1 if isinstance(error, OSError) else 0
            if unanswered == _MOST_UNANSWERED:
                logger.warning("Asking for no more names. Check naming.model and naming.endpoint.")
                break
    return names


def _reason(error: Exception) -> str:
    reason = f"{type(error).__name__}: {error}"
    return " ".join((reason.replace(_key(), "…") if _key() else reason).split())[:300]


class _Endpoint:
    """Asks a server.

    `huggingface_hub.InferenceClient` won't do: it sends the user's Hub token where there is no
    key, adds "/v1" to other base URLs, and refuses even a local endpoint under HF_HUB_OFFLINE.
    """

    def __init__(self, naming: NamingSettings) -> None:
        base = naming.endpoint.rstrip("/").removesuffix("/chat/completions")
        self._url = f"{base}/chat/completions"
        self._options = {"model": naming.model, "temperature": 0}

    def __call__(self, messages: list[dict[str, str]]) -> str:
        waits, options = iter(_WAITS), dict(self._options)
        while True:
            try:
                reply = self._ask(options | {"messages": messages})
                self._options = options  # What has worked is kept.
                return reply
            except urllib.error.HTTPError as error:
                said = error.read(_MOST_BYTES).decode(errors="replace")
                if error.code in _BAD_REQUEST and "temperature" in options:
                    del options["temperature"]  # Some models allow only their default.
                elif error.code in _BUSY and (wait := next(waits, None)) is not None:
                    asked = error.headers.get("Retry-After", "")
                    time.sleep(min(int(asked), _TIMEOUT_SECONDS) if asked.isdecimal() else wait)
                else:
                    raise OSError(f"{error}. {said}") from error

    def _ask(self, fields: dict[str, object]) -> str:
        body = json.dumps(fields).encode()
        request = urllib.request.Request(self._url, body, {"Content-Type": "application/json"})
        if key := _key():  # A redirect must not carry the key to another host.
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            choice = json.loads(response.read(_MOST_BYTES))["choices"][0]
        if not (content := choice["message"].get("content")):
            why = choice["message"].get("refusal") or f"finish_reason {choice.get('finish_reason')}"
            raise ValueError(f"the reply has no content: {why}")
        return content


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
