"""OpenAI-compatible servers on loopback: a mock, and `transformers serve`."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pytest
from launching import find_free_port
from support import BIN


def make_response(content, finish_reason="stop", **fields):
    return 200, {"choices": [{"message": {"content": content}, "finish_reason": finish_reason}], **fields}


class MockHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.headers, body))
        outcome = self.server.script.pop(0) if self.server.script else self.server.reply(body)
        if outcome == "hang":
            self.server.closing.wait()
            return
        if isinstance(outcome, int):
            outcome = outcome, {"error": f"Rejected. {self.headers}"}
        elif isinstance(outcome, bytes):
            outcome = 200, outcome
        status, response = outcome if isinstance(outcome, tuple) else make_response(outcome)
        content = response if isinstance(response, bytes) else json.dumps(response).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Retry-After-Ms": "1"}.items():
            self.send_header(name, value)
        if status == HTTPStatus.TEMPORARY_REDIRECT:
            self.send_header("Location", f"{self.server.base_url}/redirected")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    """Responds with the items of `script`, and then with `reply(request_body)`. `url` is a recipe override.

    A response is a message content, an error status, a raw body, a (status, body) tuple or "hang" for a timeout.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHandler) as mock:
        mock.requests, mock.script, mock.reply, mock.closing = [], [], lambda _: "Rating: [[1]]", threading.Event()
        mock.base_url = f"http://127.0.0.1:{mock.server_port}/v1"
        mock.url = f"endpoint.url={mock.base_url}"
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.closing.set()
        mock.shutdown()


@contextmanager
def run_transformers_serve(model_directory):
    """Yields its base URL once it is healthy."""
    port = find_free_port()
    command = [BIN / "transformers", "serve", model_directory, "--host=127.0.0.1", f"--port={port}", "--device=cpu"]
    with subprocess.Popen(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}) as process:
        try:
            for _ in range(600):
                with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                assert process.poll() is None
                time.sleep(0.3)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()
