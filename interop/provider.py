"""An authorization server on loopback: the client credentials grant, and introspection."""

import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


class Provider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tokens = {}
        threading.Thread(target=self.serve_forever).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.server.url
        self.reply(
            issuer=url,
            authorization_endpoint=f"{url}/authorize",
            token_endpoint=f"{url}/token",
            response_types_supported=["code"],
            grant_types_supported=["client_credentials"],
        )

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.path == "/introspect":
            return self.reply(**self.server.tokens.get(form["token"], {"active": False}))
        # A token holds only what the client asked for, so the client must have learned it right.
        token = secrets.token_hex(16)
        self.server.tokens[token] = {
            "active": True,
            "client_id": "interop",
            "aud": form.get("resource"),
            "scope": form.get("scope"),
            "exp": int(time.time()) + 3600,
        }
        self.reply(access_token=token, token_type="Bearer", expires_in=3600)

    def reply(self, **document):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass
