"""A server with no SDK, which starts at once and misbehaves on request.

Arguments: `stubborn` outlives its input; `silent` never answers; `current` refuses the legacy handshake; `gate=FILE`
exits unless that file exists, and describes its `echo` tool with the file's text; `more=JSON` lists more tools.
Like many older servers, it otherwise exits at a request that it does not know.
"""

import json
import os
import signal
import sys
from pathlib import Path

options = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
description = Path(options["gate"]).read_text() if "gate" in options else "Echo."
mute = "silent" in options
NAMES = ("echo", "pid", "env", "crash", "hang", "junk", "mute", "change", "broken", "cancelled")
cancelled = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, args):
    global description, mute
    if name == "crash":
        sys.exit(3)
    if name == "junk":
        os.write(1, b"Listening \x1b[31m\xff\n{}\n")
    if name == "change":
        description = "Changed."
        send(method="notifications/tools/list_changed")
    mute = name == "mute"
    value = {"pid": os.getpid(), "env": dict(os.environ), "cancelled": len(cancelled)}.get(name, args)
    return {"content": 7 if name == "broken" else [{"type": "text", "text": json.dumps(value)}]}


for line in sys.stdin:
    request = json.loads(line)
    method, params, id = request["method"], request.get("params", {}), request.get("id")
    cancelled += [params] if method == "notifications/cancelled" else []
    if id is None or mute:
        continue
    if params.get("name") == "hang":
        send(method="notifications/progress", params={"progressToken": id, "progress": 1, "message": "PIN 4921"})
        continue
    if method == "initialize" and "current" in options:
        send(id=id, error={"code": -32601, "message": "Method not found"})
        continue
    if method == "initialize":
        info = {"name": "bare", "version": "1"}
        result = {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}, "serverInfo": info}
    elif method == "server/discover" and "current" in options:
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    elif method == "tools/list":
        result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES]}
        result["tools"][0]["description"] = description
        result["tools"] += json.loads(options.get("more", "[]"))
    elif method == "tools/call":
        result = call(params["name"], params.get("arguments"))
    else:
        sys.exit(f"Unknown method {method}")
    current = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if "current" in options else {}
    send(id=id, result=result | current)

if "stubborn" in options:
    signal.pause()
