"""This small MCP server uses the `initialize` handshake. It needs no SDK, so it starts at once.

Its argument, if any, names a way to misbehave. It lists two tools a page.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

MODE = sys.argv[1] if len(sys.argv) > 1 else ""
NOTES = {"todo": "The code is in note k-17.", "k-17": "The code is ZX-4471, good for 12 days."}
HELD = []
PRINTING = threading.Lock()


def make_tool(name, read_only=True, **properties):
    return {
        "name": name,
        "description": f"The {name} tool.",
        "inputSchema": {
            "type": "object",
            "properties": {key: {"type": kind} for key, kind in properties.items()},
            "required": list(properties),
        },
        "annotations": {"readOnlyHint": read_only},
    }


TOOLS = [
    make_tool("read", title="string"),
    make_tool("append", False, title="string", text="string"),
    make_tool("count.notes") | {"outputSchema": {"type": "object", "required": ["absent"]}},
    make_tool("unlock", False),
    *map(make_tool, ["picture", "token", "hang", "die", "babble", "refuse", "meet"]),
]


def send(**message):
    with PRINTING:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def call(number, name, arguments):  # noqa: C901
    match name:
        case "read" if arguments["title"] not in NOTES:
            return text("No such note.", isError=True)
        case "read":
            return text(NOTES[arguments["title"]])
        case "append":
            title = arguments["title"]
            NOTES[title] = NOTES.get(title, "") + arguments["text"]
            if folder := os.environ.get("NOTES_DIR"):
                Path(folder, title).write_text(NOTES[title])
            return text("Saved.")
        case "count.notes":
            return text("Some notes.", structuredContent={"note_count": len(NOTES)})
        case "unlock":
            TOOLS[3:4] = [make_tool("vault")]
            send(method="notifications/tools/list_changed")
            return text("Unlocked.")
        case "vault":
            return text("Gold.")
        case "picture":
            data = "AAAA" * arguments.get("pixels", 1)
            return {"content": [{"type": "image", "data": data, "mimeType": "image/png"}]}
        case "token":
            print("using", os.environ["NOTES_TOKEN"], file=sys.stderr, flush=True)
            return text(f"The token is {os.environ['NOTES_TOKEN']}.")
        case "meet":  # Answers only once two calls are under way.
            HELD.append(number)
            for each in HELD if len(HELD) == 2 else ():
                send(id=each, result=text("Met."))
        case "refuse":
            send(id=number, error={"code": -32602, "message": "Not today."})
        case "die":
            sys.exit("I am dying.")
        case "babble":
            print("Oops, a print.", flush=True)
    return None


def answer(request):
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            return {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": {"name": "notes", "version": "1"},
            }
        case "tools/list":
            at = int(params.get("cursor") or 0)
            more = at + 2 < len(TOOLS) or MODE == "endless"
            return {"tools": TOOLS[at : at + 2], **({"nextCursor": str(at + 2)} if more else {})}
        case "tools/call":
            return call(request["id"], params["name"], params.get("arguments") or {})
    send(id=request["id"], error={"code": -32601, "message": "Method not found"})
    return None


if pids := os.environ.get("PID_FILE"):
    child = subprocess.Popen(["sleep", "60"], stdin=subprocess.DEVNULL)
    Path(pids).write_text(f"{os.getpid()} {child.pid}")
print("notes is starting", file=sys.stderr, flush=True)
if MODE == "crash":
    sys.exit(3)
if MODE == "junk":
    print("Welcome to notes!", flush=True)
if MODE == "deaf":
    time.sleep(60)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request and (result := answer(request)) is not None:
        send(id=request["id"], result=result)
