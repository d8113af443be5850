"""run.py CHIO SUITE FOLDER: runs the official MCP suite through an edge, in each set-up, and keeps its output there."""

import asyncio
import json
import os
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).resolve().parent
CHIO, SUITE, FOLDER = sys.argv[1:]
OLD, NEW = "2025-11-25", "2026-07-28"
TOKEN = "official-suite-token"
# The client's revision, the server's, and how the edge reaches the server.
SETUPS = [
    (OLD, OLD, "child"),
    (OLD, OLD, "shared"),
    (OLD, OLD, "remote"),
    (OLD, NEW, "child"),
    (OLD, NEW, "shared"),
    (NEW, NEW, "child"),
    (NEW, NEW, "shared"),
    (NEW, NEW, "remote"),
]
# A shared child is never offered the client's roots.
NEEDS_ROOTS = ["input-required-result-basic-list-roots", "input-required-result-multiple-input-requests"]


async def stop(process: Process) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
    await process.wait()


async def start_proxy(port: int) -> asyncio.Server:
    """The suite cannot send a bearer, so this adds one to each request."""

    async def relay(client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        edge, to_edge = await asyncio.open_connection("127.0.0.1", port)

        async def replies() -> None:
            with suppress(OSError):
                while chunk := await edge.read(1 << 16):
                    to_client.write(chunk)
            to_client.close()

        task = asyncio.create_task(replies())
        with suppress(OSError, asyncio.IncompleteReadError):
            while head := await client.readuntil(b"\r\n\r\n"):
                length = re.search(rb"(?im)^content-length: *(\d+)", head)
                body = await client.readexactly(int(length[1]) if length else 0)
                to_edge.write(head[:-2] + f"Authorization: Bearer {TOKEN}\r\n\r\n".encode() + body)
        to_edge.close()
        await task

    return await asyncio.start_server(relay, "127.0.0.1", 0)


async def run_suite(client: str, server: str, kind: str, log: Path) -> None:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        words = [str(HERE / "server.py"), server]
        entry: dict[str, object] = {"command": sys.executable, "args": ["-B", *words], "shared": kind == "shared"}
        if kind == "remote":
            remote = await asyncio.create_subprocess_exec(sys.executable, "-B", *words, "http", stdout=PIPE)
            stack.push_async_callback(stop, remote)
            assert remote.stdout
            entry = {"url": f"http://127.0.0.1:{int(await remote.stdout.readline())}/mcp"}
        entry["access"] = [{"policy": str(HERE / "policy.yaml")}]
        (folder / "servers.json").write_text(json.dumps({"servers": {"suite": entry}}))

        flags = ["--servers", str(folder / "servers.json"), "--state-dir", str(folder / "state")]
        flags += ["--sessionless", "--allow-client-roots"] if client == NEW else []
        edge_log = log.with_suffix(".edge.log")
        edge = await asyncio.create_subprocess_exec(
            *[CHIO, "mcp", "serve-http", "--listen", "127.0.0.1:0", *flags],
            env={"PATH": os.environ["PATH"], "CHIO_AUTH_TOKEN": TOKEN, "CHIO_ADMIN_TOKEN": f"admin-{TOKEN}"},
            stderr=stack.enter_context(edge_log.open("w")),
        )
        stack.push_async_callback(stop, edge)
        while not (ready := re.search(r"listening on http://\S+:(\d+)/mcp", edge_log.read_text())):
            if edge.returncode is not None:
                sys.exit(edge_log.read_text())
            await asyncio.sleep(0.05)
        proxy = await start_proxy(int(ready[1]))
        stack.callback(proxy.close)
        url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}/mcp/suite"
        suite = await asyncio.create_subprocess_exec(
            *[SUITE, "server", "--url", url, "--requirements", client],
            stdin=DEVNULL,
            stdout=stack.enter_context(log.open("w")),
            stderr=STDOUT,
        )
        await suite.wait()


async def main() -> bool:
    is_as_expected = True
    for client, server, kind in SETUPS:
        log = Path(FOLDER) / f"{client}-to-{server}-{kind}.log"
        await run_suite(client, server, kind, log)
        summary = log.read_text().partition("=== SUMMARY ===")[2]
        if not summary:
            sys.exit(f"the suite did not finish; it needs Node.js 22 or newer, and its output is in {log}")
        unscored = summary.partition("Not scored")[2]
        marks = re.findall(r"(?m)^([✓✗]) (\S+): ", summary)
        scored = {name: mark for mark, name in marks if f" {name} " not in unscored}
        failed = [name for name, mark in scored.items() if mark == "✗"]
        print(f"{client} to {server}, {kind}: {len(scored) - len(failed)} of {len(scored)}", *failed, flush=True)
        is_as_expected &= bool(scored) and failed == (NEEDS_ROOTS if (client, kind) == (NEW, "shared") else [])
    return is_as_expected


sys.exit(not asyncio.run(main()))
