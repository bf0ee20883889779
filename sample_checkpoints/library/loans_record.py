"""Record the broken assistant against a mock of OpenAI on loopback: python loans_record.py [OUT]"""

import argparse
import json
import os
import sqlite3
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from uuid import uuid4

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.sqlite import SqliteStore

TITLES = ("Middlemarch", "Moby-Dick", "Persuasion", "Dracula")
BRANCHES = {"m-204": "Riverside", "m-311": "Hill Street", "m-420": "Riverside"}
CONVERSATIONS = {
    "loan-1": ("m-204", ["Do you have Middlemarch?", "Please reserve Middlemarch."]),
    "loan-2": ("m-311", ["Is Moby-Dick in?", "Great, reserve it."]),
    "loan-3": ("m-518", ["When do you close today?"]),
    "loan-4": ("m-420", ["Reserve Persuasion for me.", "And do you have Dracula?"]),
    "loan-5": ("m-204", ["Is there a copy of Dracula?", "Yes, please reserve that."]),
}


def reply_to(request: dict[str, Any]) -> str:
    said = request["messages"][-1]["content"]
    title = next((title for title in TITLES if title in said), None)
    if "response_format" in request:
        return json.dumps({"intent": "reserve" if "reserve" in said.lower() else "ask", "title": title})
    return f"Yes, {title} is on the shelf. Shall I reserve it?" if title else "We are open until 19:00."


class MockOpenAI(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = reply_to(request)
        read, wrote = len(json.dumps(request["messages"])) // 4, len(text) // 4
        completion = {
            "id": f"chatcmpl-{uuid4().hex}",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}],
            "usage": {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(completion).encode())

    def log_message(self, *arguments: Any) -> None:
        pass


def play(draft: Path) -> None:
    import loans_broken  # only now, because its client reads the mock's address when it is made

    with (
        closing(sqlite3.connect(draft, check_same_thread=False)) as for_checkpoints,
        closing(sqlite3.connect(draft, check_same_thread=False, isolation_level=None)) as for_store,
    ):
        saver, store = SqliteSaver(for_checkpoints), SqliteStore(for_store)
        saver.setup()
        store.setup()
        for member, branch in BRANCHES.items():
            store.put(("members", member), "profile", {"branch": branch})
        graph: Any = loans_broken.builder.compile(checkpointer=saver, store=store)
        for thread, (member, messages) in CONVERSATIONS.items():
            for text in messages:
                sent = {"messages": [{"role": "user", "content": text}], "member_id": member}
                try:
                    graph.invoke(sent, {"configurable": {"thread_id": thread}}, durability="sync")
                except AttributeError as error:
                    print(f"{thread} failed with {error!r}")


def record(out: Path) -> None:
    with HTTPServer(("127.0.0.1", 0), MockOpenAI) as mock, tempfile.TemporaryDirectory(dir=out.parent) as folder:
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{mock.server_port}/v1"
        os.environ.update(OPENAI_API_BASE=address, OPENAI_BASE_URL=address, OPENAI_API_KEY="mock", no_proxy="127.0.0.1")
        os.environ.update(LANGSMITH_TRACING="false", OPENAI_PROXY="")
        play(draft := Path(folder, out.name))
        mock.shutdown()
        # One file with no -wal beside it, so that it opens from a read-only install.
        with closing(sqlite3.connect(draft)) as connection:
            connection.execute("PRAGMA journal_mode=DELETE")
            connection.execute("VACUUM")
        draft.replace(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Record the library's database.")
    parser.add_argument("out", nargs="?", type=Path, default=Path(__file__).with_name("loans.sqlite"))
    record(parser.parse_args().out)
