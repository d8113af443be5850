"""child.py SEEN: a stdio MCP server of either era. It appends each call's `mark` to the file SEEN before it acts.

`hang` never answers, `crash` exits, `spawn` leaves a process behind, and any other tool answers with the mark and
`bytes` of padding. It imports little, since the soak starts thousands.
"""

import json
import os
import resource
import sys

TOOLS = ("echo", "confirm", "forbidden", "hang", "crash", "spawn")
INFO = {"name": "soak", "version": "1"}


def call(seen: int, name: str, mark: str, padding: int) -> dict[str, object] | None:
    os.write(seen, f"{mark}\n".encode())
    if name == "hang":
        return None
    if name == "crash":
        os._exit(1)
    if name == "spawn" and os.fork() == 0:
        os.setsid()
        os.closerange(0, 3)
        # The first argument keeps SEEN in its command line, by which the soak finds it.
        os.execvp("bash", ["bash", "-c", 'exec -a "$0" sleep 600', sys.argv[1]])
    return {"content": [{"type": "text", "text": mark + " " * padding}]}


def main() -> None:
    # A full disk is played by this limit, which is meant for the edge alone.
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
    seen = os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND)
    is_sessionless = False
    for line in sys.stdin.buffer:
        if not line.endswith(b"\n"):
            return
        message = json.loads(line)
        if "id" not in message:
            continue
        params = message.get("params", {})
        result: dict[str, object] | None
        match message["method"]:
            case "initialize":
                result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": INFO}
            case "server/discover":
                is_sessionless = True
                result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
            case "tools/list":
                result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
            case "tools/call":
                arguments = params["arguments"]
                result = call(seen, params["name"], arguments["mark"], arguments.get("bytes", 0))
            case _:
                result = {}
        if result is not None:
            if is_sessionless:
                result |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


main()
