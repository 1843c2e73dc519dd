"""A server of our own on the loopback address, which speaks the chat, TEI and vLLM routes."""

import collections
import contextlib
import http.server
import json
import re
import threading

import numpy as np
from scipy.special import expit

from tests.support.planted import CLASSES, opinion

KEY = "made-up-key"


class Mock:
    """A sentiment model. `first` is added to the log-odds of the label that is listed first."""

    def __init__(self, first=0.0, liking=0.0, noise=0.0, logprobs=True, key=None):
        self.first, self.liking, self.noise, self.logprobs = first, liking, noise, logprobs
        self.key, self.asked, self.lock = key, collections.Counter(), threading.Lock()
        self.requests, self.paid, self.headers = 0, [], []
        self.interrupt = lambda body: None  # May return a status and a reply in the model's place.

    def chat(self, message):
        words, lower = list(CLASSES), message.lower()
        leader = min(words, key=lambda word: lower.find(word))
        # Seeded by the request, since concurrent ones arrive in any order.
        self.asked[message] += 1
        rng = np.random.default_rng([self.asked[message], *message.encode()])
        odds = opinion(re.sub(r"\W", " ", message)) + self.liking + self.noise * rng.normal()
        chance = float(expit(odds + self.first * (1 if leader == "positive" else -1)))
        words = [(re.findall(rf"(\w) for {word}", message) or [word.title()])[0] for word in words]
        top = [
            {"token": w, "logprob": np.log(p)}
            for w, p in zip(words, (1 - chance, chance), strict=True)
        ]
        said = top[chance > 0.5]
        steps = {"content": [said | {"top_logprobs": top}]} if self.logprobs else None
        return reply(f"{said['token']}.", logprobs=steps)

    def answer(self, path, body):
        if path.endswith("/models"):
            return {"data": [{"id": "mock"}]}
        if path == "/info":
            return {"model_type": {"classifier": {"id2label": dict(enumerate(CLASSES))}}}
        if path == "/v1/chat/completions":
            self.paid.append(body["messages"][0]["content"])
            return self.chat(self.paid[-1])
        texts = body["input"] if path == "/classify" else [" ".join(own) for own in body["inputs"]]
        self.paid += texts
        rows = [[1 - p, p] for p in expit([opinion(text) + 0.1 for text in texts])]
        if path == "/predict":
            return [
                [{"label": CLASSES[n], "score": row[n]} for n in np.argsort(row)[::-1]]
                for row in rows
            ]
        data = [
            {"index": n, "label": CLASSES[np.argmax(row)], "probs": row}
            for n, row in enumerate(rows)
        ]
        return {"data": data[::-1]}


def reply(content, **fields):
    return {"choices": [{"message": {"content": content}, "finish_reason": "stop"} | fields]}


@contextlib.contextmanager
def serving(mock):
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            with mock.lock:
                mock.requests += 1
                mock.headers.append(dict(self.headers))
                given = self.headers["Authorization"]
                if mock.key and given != f"Bearer {mock.key}":
                    status, content = 401, {"error": f"{given} is wrong"}
                else:
                    instead = body and mock.interrupt(body)
                    status, content = instead or (200, mock.answer(self.path, body))
            content = json.dumps(content).encode()
            self.send_response(status)
            self.send_header("Retry-After", "0.01")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A killed client hangs up.
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
