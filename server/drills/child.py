"""A stdio MCP server. `hang` never answers, `crash` exits, and any other tool gives `mark` and `bytes` of padding.

With the argument `fails`, a tool gives an error as its result.
"""

import json
import sys

INFO = {"name": "drill", "version": "1"}
TOOLS = ("echo", "git_add", "hang", "crash")
DESCRIPTION = " ".join(sys.argv[1:])


def main() -> None:
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "id" not in message:
            continue
        result: dict[str, object] = {}
        match message["method"], message.get("params", {}):
            case "initialize", _:
                result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": INFO}
            case "tools/list", _:
                # So that calls overlap on a shared child too.
                tool = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
                result = {"tools": [{"name": name, "description": DESCRIPTION, **tool} for name in TOOLS]}
            case "tools/call", {"name": "hang"}:
                continue
            case "tools/call", {"name": "crash"}:
                sys.exit(1)
            case "tools/call", {"arguments": {"fails": True}}:
                result = {"content": [], "isError": True}
            case "tools/call", {"arguments": arguments}:
                result = {"content": [{"type": "text", "text": arguments["mark"] + " " * arguments.get("bytes", 0)}]}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


main()
