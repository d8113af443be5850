"""An identity provider's introspection endpoint (RFC 7662), for the mode `oauth`."""

import json
import threading
import time
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from wire import token_of


class Handler(BaseHTTPRequestHandler):
    server: "Provider"
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        name = self.server.names.get(form["token"][0])
        claims = {"active": name is not None, "sub": name, "aud": "soak", "exp": int(time.time()) + 3600}
        body = json.dumps(claims).encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Provider(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.names = {token_of(name): name for name in names}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request: object, client_address: object) -> None:
        """A killed edge resets its connections. Any other error shows as a caller who is not served."""
