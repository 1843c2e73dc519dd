import http.server
import json
import threading

from hiconcept_jax.app.settings import Settings
from hiconcept_jax.explain.fitted.naming import NamingSettings, name_concepts
from hiconcept_jax.models.server import RETRIES


def test_names_come_from_an_endpoint_and_its_failure_is_harmless(monkeypatch):
    requests = []

    class Endpoint(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append((self.path, self.headers["Authorization"], body["model"]))
            self.send_response(200 if "goal, team" in body["messages"][0]["content"] else 500)
            self.end_headers()
            reply = {"choices": [{"message": {"content": '"Football."\nBecause...'}}]}
            self.wfile.write(json.dumps(reply).encode())

    monkeypatch.setenv("HICONCEPT_NAMING_KEY", "made-up")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with http.server.HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        settings = Settings().replace({"naming.endpoint": url, "naming.model": "small"})
        names = name_concepts(settings.naming, [["goal", "team"], [], ["oil"]])
        server.shutdown()
    assert names == ["Football", None, None]
    assert set(requests) == {("/v1/chat/completions", "Bearer made-up", "small")}
    assert name_concepts(Settings().naming, [["goal"]]) == [None]


def test_no_other_key_is_sent_and_no_redirect_is_followed(monkeypatch):
    requests = []

    class Endpoint(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"] or 0))
            requests.append((self.path, self.headers["Authorization"]))
            self.send_response(404 if self.path == "/moved" else 302)
            self.send_header("Location", "/moved")
            self.end_headers()

        do_GET = do_POST

    monkeypatch.setenv("HF_TOKEN", "hf_made_up")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        naming = NamingSettings("small", f"http://127.0.0.1:{server.server_port}/openai")
        for key in ("", "made-up"):
            monkeypatch.setenv("HICONCEPT_NAMING_KEY", key)
            name_concepts(naming, [["goal"]])
        server.shutdown()
    asked = "/openai/chat/completions"
    assert requests == [(asked, None), (asked, "Bearer made-up")]


def named_by(answer, words, monkeypatch):
    """Returns the names and the waits. `answer` maps a request to a status and a message."""
    waits = []

    class Endpoint(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, message = answer(body["messages"][0]["content"], body)
            self.send_response(status)
            self.send_header("Retry-After", "7")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", waits.append)
    with http.server.HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        naming = NamingSettings("small", f"http://127.0.0.1:{server.server_port}")
        names = name_concepts(naming, [[word] for word in words])
        server.shutdown()
    return names, waits


def test_one_concepts_failure_costs_no_other_its_name(monkeypatch, caplog):
    busy = iter([429, 429])
    monkeypatch.setenv("HICONCEPT_NAMING_KEY", "made-up")

    def answer(question, body):
        if "temperature" in body:
            return 400, {"error": "temperature is not supported"}
        if "silent" in question:
            return 200, {"content": None, "refusal": "It won't say."}
        if "broken" in question:
            return 500, {"error": "made-up has no worker"}
        return next(busy, 200), {"content": "A name"}

    names, waits = named_by(answer, ["goal", "silent", "broken", "oil"], monkeypatch)
    assert (names, waits) == (["A name", None, None, "A name"], [7] * (2 + RETRIES))
    assert "silent" in caplog.messages[0] and "It won't say." in caplog.messages[0]
    assert "… has no worker" in caplog.messages[1] and len(caplog.messages) == 2


def test_a_server_that_never_answers_is_left_alone(monkeypatch, caplog):
    names, waits = named_by(lambda *_: (429, {"error": "no quota"}), "abcdefgh", monkeypatch)
    assert names == [None] * 8 and len(waits) == 3 * RETRIES and "no quota" in caplog.text
