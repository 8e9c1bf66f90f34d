"""This stdio MCP server starts in an instant, and lists the tools in its folder's tools.json.

It reads the file for each listing, and announces no change. A call's `say` is its reply.
"""

import json
import os
import sys
from pathlib import Path


def answer(method, params):
    if method == "initialize":
        about = {"name": "stub", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": json.loads(Path("tools.json").read_text())}
    if method != "tools/call":
        return None
    name, arguments = params["name"], params.get("arguments", {})
    print("called", name, file=sys.stderr, flush=True)
    if name == "die":
        os._exit(3)
    if name == "hang":
        sys.stdin.read()
    text = Path(arguments["file"]).read_text() if "file" in arguments else arguments.get("say", "")
    blocks = [{"type": "text", "text": text}, *arguments.get("blocks", ())]
    return {"content": blocks, "isError": name == "refuse"}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = answer(request["method"], request.get("params"))
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
