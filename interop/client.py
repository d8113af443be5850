"""client.py URL ROOT: the official Python client, driven by one JSON command a line.

A command with a `name` calls that tool; one without lists the tools. `client.mjs` is its twin.
It sends MCP_TOKEN, signs in as a service at MCP_ISSUER, or under MCP_USER prints a URL for a user to visit.
"""

import json
import os
import sys

import anyio
import httpx2
from mcp import Client, types
from mcp.client.oauth import BrowserAuth, ClientCredentialsAuth
from mcp.client.streamable_http import streamable_http_client


async def main(url, root):
    sent = []

    async def note(request):
        if request.method == "POST":
            sent.append(json.loads(request.content).get("method"))

    async def visit(address):
        print(json.dumps({"visit": address}), flush=True)

    async def roots(_context):
        return types.ListRootsResult(roots=[types.Root(uri=root)])

    async def sample(_context, _params):
        content = types.TextContent(type="text", text="sampled by the client")
        return types.CreateMessageResult(role="assistant", model="none", content=content)

    async def call(client, name, arguments):
        steps = []

        async def progress(step, _total, _message):
            steps.append(step)

        result = await client.call_tool(name, arguments, progress_callback=progress)
        return {"isError": bool(result.is_error), "text": result.content[0].text, "progress": steps}

    http = httpx2.AsyncClient(event_hooks={"request": [note]}, timeout=60)
    if issuer := os.environ.get("MCP_ISSUER"):
        http.auth = ClientCredentialsAuth(
            url, issuer=issuer, client_id="interop", client_secret="secret", scopes=["mcp:invoke"]
        )
    elif "MCP_USER" in os.environ:
        http.auth = BrowserAuth("interop", open_url=visit)
    else:
        http.headers["Authorization"] = f"Bearer {os.environ['MCP_TOKEN']}"
    transport = streamable_http_client(url, http_client=http)
    async with http, Client(transport, list_roots_callback=roots, sampling_callback=sample) as client:
        print(json.dumps({"sent": sent}), flush=True)
        while line := await anyio.to_thread.run_sync(sys.stdin.readline):
            if command := json.loads(line):
                answer = await call(client, **command)
            else:
                answer = [tool.name for tool in (await client.list_tools()).tools]
            print(json.dumps(answer), flush=True)


anyio.run(main, *sys.argv[1:])
