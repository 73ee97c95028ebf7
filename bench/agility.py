"""Runs the cold-chain query and two changes to it in Weir and in Node-RED, checks that their results agree,
and reports the size of each change.

Each folder of cold-chain/ holds the files that its step changes. Weir's first step uses the example's files.
"""

import difflib
import json
import re
import threading
import time
from collections.abc import Callable
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from rig import GATEWAY, HERE, WEIR, Rig, until

Files = dict[str, str]
Message = dict[str, Any]
EXAMPLE = HERE.parent / "examples/cold-chain"


class Pager(ThreadingHTTPServer):
    """A webhook server that keeps the latest call about each window, by the window's end."""

    def __init__(self) -> None:
        self.calls: dict[float, Any] = {}
        calls = self.calls

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                calls[datetime.fromisoformat(call["to"]).timestamp()] = call
                self.send_response(204)
                self.end_headers()

            def log_message(self, *_: Any) -> None:
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        threading.Thread(target=self.serve_forever, daemon=True).start()


def simulated(rig: Rig) -> list[Message]:
    """Returns the scenario's simulated messages, from both vans in order of time."""
    options = ["--scenario", "cold-chain", "--data-dir", ".", "--http", f"127.0.0.1:{rig.http}"]
    rig.start("Weir is running", WEIR, "demo", *options)
    rig.close()
    captures = sorted(rig.folder.glob("cold-chain/*/history.jsonl"))
    messages = [json.loads(line) for path in captures for line in path.read_text().splitlines()]
    return sorted(messages, key=second)


def second(message: Message) -> int:
    return int(json.loads(message["payload"])["time"])


def replay(rig: Rig, messages: list[Message]) -> None:
    (rig.folder / "capture.jsonl").write_text("".join(json.dumps(message) + "\n" for message in messages))
    (rig.folder / "any.toml").write_text("name = 'any'\ntopic = '#'\n")
    rig.run(WEIR, "replay", "capture.jsonl", "--policy", "any.toml", "--to", f"mqtt://127.0.0.1:{rig.local}")


def start_weir(rig: Rig, files: Files, pager: Pager, first: list[Message]) -> None:
    """Starts Weir and sends `first`, some old readings, as a query can only name columns that have some."""
    rig.central()
    config = files["gateway.toml"].replace(":1883", f":{rig.local}").replace(":1884", f":{rig.broker}")
    (rig.folder / "gateway.toml").write_text(config)
    rig.start("is up", GATEWAY, "--config", "gateway.toml")
    early = {"time": second(first[0]) - 3_600}
    replay(rig, [sent | {"payload": json.dumps(json.loads(sent["payload"]) | early)} for sent in first])
    until(lambda: rig.answers("SELECT celsius FROM temperature") and rig.answers("SELECT lat FROM location"))
    variables = [f"WEIR={WEIR}", f"WEIR_URL=http://127.0.0.1:{rig.http}", f"WEBHOOK_URL={pager.url}"]
    rig.run("env", *variables, "sh", "-ec", 'weir() { "$WEIR" "$@"; }; . ./setup.sh')


def start_node_red(rig: Rig, files: Files, pager: Pager) -> None:
    """Starts Node-RED. Each function node's code is in its own file, so that it can be read and compared."""
    nodes = json.loads(files["flows.json"])
    nodes = [node | {"func": files[node["func"]]} if "func" in node else node for node in nodes]
    (rig.folder / "flows.json").write_text(json.dumps(nodes))
    rig.mosquitto()
    rig.node_red({"WEBHOOK_URL": pager.url})


def disagreement(weir: Any, node_red: Any) -> str | None:
    """Returns how two results differ, or None if they agree.

    Node-RED has the raw readings, so its numbers must be in Weir's intervals, and its rows among Weir's.
    """
    exact = {row[0]: row for row in node_red["rows"]}
    for index, row in enumerate(weir["rows"]):
        truth = exact.pop(row[0], None)
        if truth is None:
            if index not in weir.get("possible", []):
                return f"only Weir has {row}"
        elif truth[1] != row[1] or not all(
            cell["low"] - 1e-9 <= number <= cell["high"] + 1e-9
            for cell, number in zip(row[2:], truth[2:], strict=True)
        ):
            return f"{truth} is not within {row}"
    return f"only Node-RED has {exact}" if exact else None


def compare(new_rig: Callable[[], Rig], files: Files, messages: list[Message]) -> str:
    (ours, theirs), (weir, node_red) = (Pager(), Pager()), (new_rig(), new_rig())
    for rig in (weir, node_red):
        for name, text in files.items():
            (rig.folder / name).write_text(text)
    start_weir(weir, files, ours, messages[:2])
    start_node_red(node_red, files, theirs)
    replay(weir, messages)
    replay(node_red, messages)
    # The flow closes a window only when a later reading comes.
    ends = range(second(messages[0]) + 10, second(messages[-1]) + 1, 10)

    def faults() -> list[str]:
        calls = [[pager.calls.get(end, {"rows": []}) for pager in (ours, theirs)] for end in ends]
        return [fault for pair in calls if (fault := disagreement(*pair))]

    deadline, steady = time.monotonic() + 120, 0
    while steady < 15:
        time.sleep(1)
        steady = steady + 1 if theirs.calls and not faults() else 0
        if time.monotonic() > deadline:
            raise RuntimeError(
                f"Node-RED called {len(theirs.calls)} times, and the two differ: {faults()[:3]}"
            )
    for rig in (weir, node_red):
        rig.close()
    rows = [
        sum(len(pager.calls[end]["rows"]) for end in ends if end in pager.calls) for pager in (ours, theirs)
    ]
    return f"{rows[1]} alerts agree, and Weir marks {rows[0] - rows[1]} more as only possible"


def size(before: Files, after: Files, *names: str) -> str:
    """Returns how many lines and tokens (words, numbers, signs) were added or removed, ignoring comments."""

    def text(files: Files) -> str:
        return re.sub(r"(?m)^#.*", "", "".join(files.get(name, "") for name in names))

    def changed(pattern: str) -> int:
        old, new = re.findall(pattern, text(before)), re.findall(pattern, text(after))
        kept = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
        return len(old) + len(new) - 2 * sum(block.size for block in kept)

    lines, tokens = changed(r"\S.*"), changed(r"\w+|\S")
    return f"{lines} lines, {tokens} tokens"


def agility(new_rig: Callable[[], Rig]) -> None:
    messages = simulated(new_rig())
    before: Files = {}
    files = {
        name: (EXAMPLE / name).read_text()
        for name in ("gateway.toml", "limits.csv", "excursion.sql", "setup.sh")
    }
    for step in sorted((HERE / "cold-chain").iterdir()):
        files = files | {path.name: path.read_text() for path in step.iterdir()}
        print(f"{step.name}: {compare(new_rig, files, messages)}")
        print(f"  Weir      SQL {size(before, files, 'excursion.sql')}", end="")
        print(f"; commands and config {size(before, files, 'setup.sh', 'gateway.toml')}")
        print(f"  Node-RED  JavaScript {size(before, files, 'excursion.js')}", end="")
        print(f"; nodes, one a line, {size(before, files, 'flows.json')}", flush=True)
        before = files
