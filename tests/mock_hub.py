"""A mock of the Hugging Face Hub's upload API on loopback."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from huggingface_hub import constants

TOKEN = "hf_mock_token"


class MockHubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.send_json({"error": "Invalid credentials"}, 401)
        elif path == "/api/whoami-v2":
            self.send_json({"name": "user", "orgs": [{"name": "team"}], "auth": {"accessToken": {"role": hub.role}}})
        elif repository := hub.repositories.get(name := path.removeprefix("/api/models/")):
            siblings = [{"rfilename": file_name} for file_name in repository["files"]]
            self.send_json({"id": name, "private": repository["private"], "siblings": siblings})
        else:
            self.send_json({"error": "Repository not found"}, 404, {"X-Error-Code": "RepoNotFound"})

    def do_POST(self):
        hub, path = self.server, urlsplit(self.path).path
        lines = [json.loads(line) for line in self.rfile.read(int(self.headers["Content-Length"])).splitlines()]
        if path == "/api/repos/create":
            name = f"{lines[0]['organization']}/{lines[0]['name']}"
            status = 409 if name in hub.repositories else 200
            hub.repositories.setdefault(name, {"private": lines[0].get("visibility") == "private", "files": {}})
            self.send_json({"url": f"{hub.base_url}/{name}"}, status)
        elif path == "/api/validate-yaml":
            self.send_json({})
        elif path.endswith("/preupload/main"):
            modes = [
                {"path": file["path"], "uploadMode": "regular", "shouldIgnore": False} for file in lines[0]["files"]
            ]
            self.send_json({"files": modes})
        elif hub.rejects_commits:
            self.send_json({"error": "Storage limit reached"}, 403)
        else:
            name = path.removeprefix("/api/models/").removesuffix("/commit/main")
            files = [line["value"] for line in lines if line["key"] == "file"]
            hub.repositories[name]["files"] |= {file["path"]: base64.b64decode(file["content"]) for file in files}
            self.send_json({"commitUrl": f"{hub.base_url}/{name}/commit/{'0' * 40}", "commitOid": "0" * 40})

    def send_json(self, body, status=200, headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serve_hub(monkeypatch, directory):
    """Points the Hub client at the mock, with a valid token and no stored one."""
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as hub:
        hub.repositories, hub.role, hub.rejects_commits = {}, "write", False
        hub.base_url = f"http://127.0.0.1:{hub.server_port}"
        settings = {
            "ENDPOINT": hub.base_url,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_TOKEN_PATH": str(directory / "no-token"),
        }
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
