"""server.py REVISION [http]: an MCP server for the official suite, over stdio or on a free port, which it prints."""

import json
import sys
import threading
import time
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

import content
from content import Json, text

Send = Callable[[Json], None]

REVISION = sys.argv[1]
IS_SESSIONLESS = REVISION == "2026-07-28"
META = "io.modelcontextprotocol/"
INFO = {"name": "for-the-official-suite", "version": "1"}
CACHING = {"ttlMs": 0, "cacheScope": "private"}
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True},
    "logging": {},
    "completions": {},
}

answers: dict[str, Queue[Json]] = {}
listeners: list[Callable[[str], None]] = []


class Refusal(Exception):
    """Its argument is the JSON-RPC error."""


def ask(request: Json, send: Send) -> Json:
    key = uuid.uuid4().hex
    answers[key] = Queue()
    send(request | {"id": key})
    answer = answers[key].get()
    if "error" in answer:
        raise Refusal(answer["error"])
    return dict(answer["result"])


def further_input(params: Json) -> Json | None:
    rounds = content.INPUTS.get(params["name"], [])
    done = int(params.get("requestState", 0))
    if rounds and rounds[done].keys() <= params.get("inputResponses", {}).keys():
        done += 1
    if done == len(rounds):
        return None
    for request in rounds[done].values():
        needed = request["method"].split("/")[0]
        if needed not in params["_meta"][META + "clientCapabilities"]:
            data: Json = {"requiredCapabilities": {needed: {}}}
            raise Refusal({"code": -32021, "message": f"It needs {needed}.", "data": data})
    return {"resultType": "input_required", "inputRequests": rounds[done], "requestState": str(done)}


def call(params: Json, send: Send) -> Json:
    name, meta = params["name"], params.get("_meta", {})
    given = params.get("inputResponses")
    if name in content.INPUTS and not IS_SESSIONLESS:
        given = {key: ask(request, send) for step in content.INPUTS[name] for key, request in step.items()}
    for step in range(3):
        if name in content.LOGGING and (not IS_SESSIONLESS or META + "logLevel" in meta):
            send({"method": "notifications/message", "params": {"level": "info", "data": f"Step {step}"}})
            time.sleep(0.05)
        if name == "test_tool_with_progress" and "progressToken" in meta:
            progress = {"progressToken": meta["progressToken"], "progress": 50 * step, "total": 100}
            send({"method": "notifications/progress", "params": progress})
            time.sleep(0.05)
    if name in content.CHANGES:
        for tell in listeners:
            tell(content.CHANGES[name])
    return {"content": content.RESULTS.get(name, [text(f"state-ok: {given}")]), "isError": "error" in name}


def result_of(method: str, params: Json, send: Send) -> Json:
    match method:
        case "server/discover" if IS_SESSIONLESS:
            about = {"supportedVersions": [REVISION], "capabilities": CAPABILITIES}
            return about | CACHING | {"_meta": {META + "serverInfo": INFO}}
        case "initialize" if not IS_SESSIONLESS:
            return {"protocolVersion": REVISION, "capabilities": CAPABILITIES, "serverInfo": INFO}
        case "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" if not IS_SESSIONLESS:
            return {}
        case "tools/call" | "prompts/get" if IS_SESSIONLESS and (asked := further_input(params)):
            return asked
        case "tools/call":
            return call(params, send)
        case "prompts/get":
            return content.prompt(params["name"], params.get("arguments", {}))
        case "completion/complete":
            return {"completion": {"values": ["paris"]}}
        case "resources/read" if params["uri"] in content.RESOURCES:
            return CACHING | {"contents": [content.RESOURCES[params["uri"]] | {"uri": params["uri"]}]}
        case "resources/read":
            raise Refusal({"code": -32602, "message": "Resource not found", "data": {"uri": params["uri"]}})
        case _ if method in content.LISTS:
            return CACHING | content.LISTS[method]
    raise Refusal({"code": -32601, "message": "Method not found"})


def listen(request: Json, send: Send) -> None:
    wanted, meta = request["params"]["notifications"], {"_meta": {META + "subscriptionId": request["id"]}}

    def tell(kind: str) -> None:
        if wanted.get(f"{kind}ListChanged"):
            send({"method": f"notifications/{kind}/list_changed", "params": meta})

    listeners.append(tell)
    send({"method": "notifications/subscriptions/acknowledged", "params": meta | {"notifications": wanted}})
    threading.Event().wait()


def serve(message: Json, send: Send) -> None:
    if "method" not in message:
        answers[message["id"]].put(message)
    elif message["method"] == "subscriptions/listen":
        listen(message, send)
    elif "id" in message:
        try:
            result = result_of(message["method"], message.get("params", {}), send)
            send({"id": message["id"], "result": ({"resultType": "complete"} if IS_SESSIONLESS else {}) | result})
        except Refusal as refusal:
            send({"id": message["id"], "error": refusal.args[0]})


def line(message: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200 if "id" in message and "method" in message else 202)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        serve(message, self.send_event)

    def do_GET(self) -> None:
        self.send_error(405)

    def send_event(self, message: Json) -> None:
        try:
            self.wfile.write(b"data: " + line(message) + b"\n")
        except OSError:
            pass  # The edge has hung up.

    def log_message(self, *_: object) -> None:
        pass


def print_line(message: Json) -> None:
    sys.stdout.buffer.write(line(message))
    sys.stdout.buffer.flush()


if sys.argv[2:] == ["http"]:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
for received in sys.stdin:
    threading.Thread(target=serve, args=(json.loads(received), print_line), daemon=True).start()
