"""Optional concept names from a language model (Appendix F). They are model-labelled."""

import dataclasses
import logging
from collections.abc import Callable, Sequence

from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.models.server import Refused, Server
from hiconcept_jax.models.settings import require_plain_url

Chat = Callable[[str], str]

_QUESTION = (
    "These keywords describe one concept that a text classifier uses: {keywords}\n"
    "Name the concept in at most four words. Reply with the name alone."
)
_MOST_TOKENS, _MOST_CHARACTERS = 24, 60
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
        require_plain_url("naming.endpoint", self.endpoint, KEY_VARIABLE)


def name_concepts(naming: NamingSettings, keywords: Sequence[Sequence[str]]) -> list[str | None]:
    """A name for each list of keywords, or None. A failure only warns."""
    names: list[str | None] = [None] * len(keywords)
    if not (naming.model or naming.endpoint):
        return names
    try:
        chat = _served(naming) if naming.endpoint else _local(naming)
    except Exception as error:  # Names are an extra: nothing here may cost the user a run.
        logger.warning("The concepts stay unnamed (%s). Check naming.model.", _reason(error))
        return names
    unanswered = 0
    for index, words in enumerate(keywords):
        if not words:
            continue
        question = _QUESTION.format(keywords=", ".join(words))
        try:
            names[index], unanswered = _tidy(chat(question)), 0
        except Exception as error:
            logger.warning("No name for %s (%s).", ", ".join(words[:3]), _reason(error))
            unanswered = unanswered + 1 if isinstance(error, UserError | Refused) else 0
            if unanswered == _MOST_UNANSWERED:
                logger.warning("Asking for no more names. Check naming.model and naming.endpoint.")
                break
    return names


def _reason(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:400]


def _served(naming: NamingSettings) -> Chat:
    server = Server(naming.endpoint, KEY_VARIABLE)

    def chat(question: str) -> str:
        choice = server.chat(naming.model, question)
        if not (content := choice["message"].get("content")):
            why = choice["message"].get("refusal") or f"finish_reason {choice.get('finish_reason')}"
            raise ValueError(f"the reply has no content: {why}")
        return content

    return chat


def _local(naming: NamingSettings) -> Chat:
    import torch  # noqa: F401  (Its absence is the clearest thing to report.)
    from transformers import pipeline

    generate = pipeline("text-generation", naming.model, trust_remote_code=False)

    def chat(question: str) -> str:
        messages = [{"role": "user", "content": question}]
        replies = generate(messages, max_new_tokens=_MOST_TOKENS, do_sample=False)
        return replies[0]["generated_text"][-1]["content"]

    return chat


def _tidy(reply: str) -> str | None:
    line = reply.rpartition("</think>")[2].strip().partition("\n")[0]
    return "".join(filter(str.isprintable, line)).strip(" \"'*.“”")[:_MOST_CHARACTERS] or None
