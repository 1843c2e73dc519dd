import http.server
import json
import threading

from hiconcept_jax.describe.naming import NamingSettings, name_concepts
from hiconcept_jax.runs.settings import Settings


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
    with http.server.HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        settings = Settings().replace({"naming.endpoint": url, "naming.model": "small"})
        names = name_concepts(settings.naming, [["goal", "team"], [], ["oil"]])
        server.shutdown()
    assert names == ["Football", None, None]
    assert requests == [("/v1/chat/completions", "Bearer made-up", "small")] * 2
    assert name_concepts(Settings().naming, [["goal"]]) == [None]


def test_neither_the_hub_token_nor_a_redirected_key_is_sent(monkeypatch):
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
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        naming = NamingSettings("small", f"http://127.0.0.1:{server.server_port}/openai")
        for key in ("", "made-up"):
            monkeypatch.setenv("HICONCEPT_NAMING_KEY", key)
            name_concepts(naming, [["goal"]])
        server.shutdown()
    asked, moved = "/openai/chat/completions", ("/moved", None)
    assert requests == [(asked, None), moved, (asked, "Bearer made-up"), moved]
