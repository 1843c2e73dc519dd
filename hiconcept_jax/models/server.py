"""Sends requests to an OpenAI-compatible server, and keeps what was paid for."""

import contextlib
import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import urlsplit

from hiconcept_jax.base import files
from hiconcept_jax.base.errors import UserError, require
from hiconcept_jax.models.predictor import OverBudget

KEY_VARIABLE = "HICONCEPT_API_KEY"
RETRIES = 5  # The client waits as long as Retry-After says, or else ever longer.
_TIMEOUT_SECONDS, _MOST_SAID = 120, 300
_ABOUT_THE_REQUEST = (400, 413, 422, 500)
_REFUSALS_IN_A_ROW, _PLAIN_TEXT = 3, "Hello."  # After so many, the server must answer that text.
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
# Options that some models refuse, and what to send in their place.
_INSTEAD = {"max_tokens": "max_completion_tokens", "logprobs": None, "temperature": None}


class Refused(UserError):
    """The server won't answer this request, as when its text is too long. It may answer others."""


class OverCalls(OverBudget, UserError):
    """The limit of requests is reached. Trials end there, and all other work stops with it."""


def origin_of(url: str) -> tuple[str, str | None, int | None]:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port
    except ValueError as error:
        raise UserError(f"{url} is no URL: {error}.") from None


class Server:
    """Only the key in that environment variable is sent, and only to that URL."""

    def __init__(self, url: str, key_variable: str = KEY_VARIABLE) -> None:
        try:
            import openai
        except ImportError as error:
            raise UserError("A server needs: pip install 'hiconcept-jax[server]'") from error

        self.url, self._variable = url.rstrip("/").removesuffix("/chat/completions"), key_variable
        require(origin_of(url)[1], f"The URL {url} names no host.")
        self._key = os.environ.get(key_variable, "").strip()
        require(
            self._key.isascii() and self._key.isprintable(),
            f"${key_variable} holds a character that no key has. Copy the key again.",
        )
        # The client would add these from $OPENAI_API_KEY and its kin.
        unsent = ["OpenAI-Organization", "OpenAI-Project", *["Authorization"] * (not self._key)]
        self._headers = dict.fromkeys(unsent, openai.Omit())
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",
            max_retries=RETRIES,
            timeout=_TIMEOUT_SECONDS,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                event_hooks={"request": [self._count]},
                mounts={f"all://{host}": None for host in _LOOPBACK},  # Never through a proxy.
            ),
        )
        self.sent, self.limit = 0, float("inf")  # Requests of this process, with every retry.
        self._refused: set[str] = set()
        self._kept: dict[str, Any] = {}
        self._journal: TextIO | None = None
        self._lock, self._in_flight, self._refusals = threading.Condition(), 0, 0

    def request(self, path: str, body: object = None) -> Any:
        """Returns the JSON that a POST gives or, without a body, a GET."""
        import openai

        options: Any = {"headers": self._headers}
        try:
            with self._within_limit():
                if body is None:
                    reply = self._client.get(path, cast_to=str, options=options)
                else:
                    reply = self._client.post(path, cast_to=str, body=body, options=options)
        except openai.APIConnectionError as error:
            raise UserError(
                f"{self.url} does not answer ({self._said(error.__cause__ or error)}). Check the "
                "URL, and that the server runs. A job with a workdir resumes."
            ) from None
        except openai.APIStatusError as error:
            said = f"{error.status_code}: {self._said(error.response.text)}"
            if error.status_code in _ABOUT_THE_REQUEST and body is not None:
                raise Refused(said) from None
            fix = {
                401: f"Set ${self._variable} to its key."
                if self._variable
                else "It gets no key, since the key is that of --model's server.",
                403: f"Check the key in ${self._variable or KEY_VARIABLE}.",
                404: "Check the model's name, and the URL, which usually ends in /v1.",
            }.get(error.status_code, "A job with a workdir resumes when you run it again.")
            raise UserError(f"{self.url} answers {said}. {fix}") from None
        with self.reading(reply):
            return json.loads(reply)

    def chat(self, model: str, message: str, **options: object) -> dict[str, Any]:
        """Returns the reply's first choice. An option that the server refuses is given up."""
        options = {"temperature": 0, **options}
        while True:
            body = {"model": model, "messages": [{"role": "user", "content": message}], **options}
            for name in self._refused & body.keys():
                value = body.pop(name)
                body |= {instead: value} if (instead := _INSTEAD[name]) else {}
            if "logprobs" not in body:
                body.pop("top_logprobs", None)
            try:
                reply = self.request("/chat/completions", body)
            except Refused as refusal:
                # A text that is too long gets a message that names max_tokens too.
                named = {n for n in _INSTEAD.keys() & body.keys() if n in str(refusal)}
                named -= set() if "max_completion_tokens" in str(refusal) else {"max_tokens"}
                if not named or "context" in str(refusal):
                    raise
                self._refused = self._refused | named
                continue
            with self.reading(reply):
                return dict(reply["choices"][0])

    @contextlib.contextmanager
    def reading(self, reply: object) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError):
            raise UserError(
                f"{self.url} gives an answer of an unknown form: {self._said(reply)}. Check the "
                "URL and model.protocol."
            ) from None

    @contextlib.contextmanager
    def keeping(self, path: Path) -> Iterator[None]:
        """Meanwhile writes each answer to that file as it comes, and asks for none in it again."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+", encoding="utf-8") as journal:
            journal.seek(0)
            for line in journal:
                with contextlib.suppress(ValueError):  # A kill may have cut it short.
                    self._kept.update(json.loads(line))
            print(file=journal)
            self._journal = journal
            try:
                yield
            finally:
                self._journal = None

    def answers(
        self,
        ask: Callable[[list[str]], Sequence[Any]],
        texts: Sequence[str],
        question: object,
        size: int,
        threads: int,
    ) -> list[Any]:
        """Calls `ask` on `size` new texts at a time. A refused text's answer is the reason."""
        keys = {text: files.digest(self.url, question, text)[:20] for text in texts}
        new = [text for text, key in keys.items() if key not in self._kept]
        failed = threading.Event()

        def learn(some: list[str]) -> None:
            try:
                found, refused = ask(some), False
            except Refused as refusal:
                self._require_willing(ask)
                if len(some) > 1:
                    learn(some[: len(some) // 2])
                    return learn(some[len(some) // 2 :])
                found, refused = [str(refusal)], True
            with self._lock:
                self._kept |= (own := dict(zip(map(keys.__getitem__, some), found, strict=True)))
                if not refused:  # A refusal cost nothing, and its cause may pass.
                    self._refusals = 0
                    if self._journal:
                        print(json.dumps(own), file=self._journal, flush=True)

        def unless_failed(some: list[str]) -> None:
            try:
                if not failed.is_set():
                    learn(some)
            except BaseException:
                failed.set()
                raise

        batches = [new[start : start + size] for start in range(0, len(new), size)]
        if batches and not self._kept:  # Alone, so that a wrong key or option fails only once.
            learn(batches.pop(0))
        with ThreadPoolExecutor(threads) as pool:
            try:
                list(pool.map(unless_failed, batches))
            finally:
                failed.set()  # Requests that are on their way still end, and are kept.
        return [self._kept[keys[text]] for text in texts]

    def _require_willing(self, ask: Callable[[list[str]], object]) -> None:
        """Counts a refusal. A server that is out of credit refuses every text in the same way."""
        with self._lock:
            self._refusals += 1
            if self._refusals % _REFUSALS_IN_A_ROW:
                return
        try:
            ask([_PLAIN_TEXT])
        except Refused as refusal:
            raise UserError(
                f"{self.url} refuses every text, with {refusal}. A job with a workdir resumes."
            ) from None

    @contextlib.contextmanager
    def _within_limit(self) -> Iterator[None]:
        """Waits until one more request has room for all its retries, beside those on their way."""

        def has_room() -> bool:
            return self.sent + (self._in_flight + 1) * (1 + RETRIES) <= self.limit

        with self._lock:
            self._lock.wait_for(lambda: has_room() or not self._in_flight)
            if not has_room():
                raise OverCalls(
                    f"{self.url} got audit.calls={self.limit} requests, with those that it was too "
                    "busy for. Run the job again: with a workdir it resumes."
                )
            self._in_flight += 1
        try:
            yield
        finally:
            with self._lock:
                self._in_flight -= 1
                self._lock.notify_all()

    def _count(self, request: object) -> None:
        with self._lock:
            self.sent += 1

    def _said(self, what: object) -> str:
        said = str(what).replace(self._key, "…") if self._key else str(what)
        return " ".join(said.split())[:_MOST_SAID]
