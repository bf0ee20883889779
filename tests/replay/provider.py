"""A loopback server that speaks enough of OpenAI's and Anthropic's protocols to record an agent.

It calls each offered tool that the user's words name, once, and then answers. No two answers are alike, so a replay
that gets the same one can only have it from the recording.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"input_tokens": 5, "output_tokens": 5, "total_tokens": 10}


def fill(schema, text):
    choices = schema.get("enum") or [one["const"] for one in [schema, *schema.get("anyOf", ())] if "const" in one]
    if choices:
        return choices[-1]
    if schema.get("type") == "array":
        return [fill(schema.get("items", {}), text)]
    if "properties" in schema:
        wanted = schema.get("required", ())
        return {name: fill(part, text) for name, part in schema["properties"].items() if name in wanted}
    return {"integer": 7, "number": 7, "boolean": True, "object": {}}.get(schema.get("type"), text)


def plan(request, text):
    """The text of the reply, or else the name and arguments of a tool."""
    specs = [tool.get("function", tool) for tool in request.get("tools", ())]
    tools = {spec["name"]: spec.get("parameters") or spec.get("input_schema") for spec in specs}
    shapes = (request.get(name) or {} for name in ("response_format", "text", "output_config"))
    for shape in (one.get("json_schema") or one.get("format") or {} for one in shapes):
        if "schema" in shape:
            return json.dumps(fill(shape["schema"], text)), None
    choice, messages = request.get("tool_choice"), request.get("messages") or request["input"]
    if isinstance(choice, dict) and (name := choice.get("name") or choice.get("function", {}).get("name")):
        return None, (name, fill(tools[name], text))
    last = max(number for number, one in enumerate(messages) if one.get("role") == "user")
    said, done = str(messages[last]["content"]).split(), json.dumps(messages[last + 1 :])
    name = next((name for name in said if name in tools and f'"{name}"' not in done), None)
    arguments = fill(tools[name], text) if name else {}
    if "subagent_type" in arguments:
        arguments["subagent_type"] = "general-purpose"
    return (None, (name, arguments)) if name else (text, None)


def chat(number, text, call):
    message = {"role": "assistant", "content": text}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        message["tool_calls"] = [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "delta": message, "finish_reason": "tool_calls" if call else "stop"}
    return {"id": f"chat_{number}", "model": "any", "choices": [choice]}


def response(number, text, call):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": content}
    if call:
        item = {"type": "function_call", "id": f"fc_{number}", "call_id": f"call_{number}", "name": call[0]}
        item["arguments"] = json.dumps(call[1])
    return {"id": f"resp_{number}", "object": "response", "model": "any", "status": "completed", "output": [item]}


def anthropic(number, text, call):
    block = {"type": "text", "text": text}
    if call:
        block = {"type": "tool_use", "id": f"call_{number}", "name": call[0], "input": call[1]}
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "any", "usage": USAGE}
    return {**message, "content": [block], "stop_reason": "tool_use" if call else "end_turn"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        self.answer(json.dumps({"price": self.server.requests}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests += 1
        number, route = self.server.requests, self.path.partition("?")[0].rpartition("/")[2]
        if route == "embeddings":
            self.answer(json.dumps({"data": [{"index": 0, "embedding": [number / 8, 0.5]}], "model": "any"}))
            return
        shape = {"completions": chat, "responses": response, "messages": anthropic}[route]
        body = json.dumps(shape(number, *plan(request, f"Answer {number}.")))
        if request.get("stream"):
            self.answer(f"data: {body}\n\ndata: [DONE]\n\n", "text/event-stream")
        else:
            self.answer(body)

    def answer(self, body, kind="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield server
        server.shutdown()
