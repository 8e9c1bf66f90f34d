"""This loopback server speaks OpenAI's two wire formats, Anthropic's and Gemini's.

    def script(chat):
        return Say(chat.results[-1]) if chat.results else Say(calls=[Call("add", {"a": 1})])

    with ModelServer(script) as server:
        model = open_model("anthropic:any", base_url=server.url_for("anthropic"), api_key="key")

A script returns a `Say`, a string (short for one) or a `Fail`. `in_turn` makes one from a list.
A request that the real endpoint would refuse is refused, and never reaches the script.
"""

import base64
import io
import itertools
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)
    """A string is sent as it is, valid JSON or not (Gemini cannot carry one)."""
    id: str | None = None

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Say:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    input_tokens: int = 100
    output_tokens: int = 10
    finish: str | None = None
    """The finish reason, in the wire's own words."""
    breaks: "str | Fail | None" = None
    """Midway, the stream "drops", "ends" tidily, or sends an "error" event (or this one)."""
    reasoning: str = ""
    """Sent apart from the text, in the wire's own way."""
    refusal: str = ""
    """OpenAI's wires send this in the place of text."""
    commentary: str = ""
    """The Responses API sends this as a message of its own, before the text."""
    deltas: list[dict] | None = None
    """Chat Completions streams these in the place of the text and the calls."""
    cached_tokens: int = 0
    """How many of the input tokens Anthropic read from its cache."""


@dataclass
class Fail:
    status: int
    message: str = "failed"
    code: str | None = None
    headers: dict = field(default_factory=dict)
    body: object = None
    """Sent in the place of the wire's usual error."""


@dataclass
class Message:
    role: str
    """system, user, assistant or tool"""
    text: str
    calls: list[Call] = field(default_factory=list)
    call_id: str | None = None
    is_error: bool = False


@dataclass
class Chat:
    """A chat is one request, in the same form whatever the wire."""

    wire: str
    model: str
    messages: list[Message]
    tools: dict[str, dict]
    """Input schemas by name."""
    body: dict
    headers: dict
    port: int
    """The client's, which tells one connection from another."""

    @property
    def results(self):
        return [message.text for message in self.messages if message.role == "tool"]

    @property
    def images(self):
        """Return each image in the request as (where it is, its stated type, its bytes)."""
        return list(_find_images(self.body, "user"))

    @property
    def turn(self):
        """Return how many times the model has spoken."""
        return sum(message.role == "assistant" for message in self.messages)


def _find_images(node, where):
    match node:
        case {"type": "image_url", "image_url": {"url": url}} | {
            "type": "input_image",
            "image_url": url,
        }:
            kind, _, data = url.removeprefix("data:").partition(";base64,")
            yield where, kind, base64.b64decode(data, validate=True)
        case {"type": "image", "source": {"media_type": kind, "data": data}}:
            yield where, kind, base64.b64decode(data, validate=True)
        case {"inlineData": blob} | {"inline_data": blob}:
            kind = blob.get("mimeType") or blob["mime_type"]
            yield where, kind, base64.urlsafe_b64decode(blob["data"])
        case {"type": "tool_result", "is_error": True}:
            yield from _find_images(node.get("content"), "error")
        case (
            {"role": "tool"}
            | {"type": "tool_result" | "function_call_output"}
            | {"functionResponse": _}
        ):
            yield from _find_images([*node.values()], "tool")
        case dict():
            yield from _find_images([*node.values()], where)
        case list():
            for item in node:
                yield from _find_images(item, where)


_TEXT_ONLY_MODELS = {
    "gpt-3.5-turbo": Fail(
        400, "Invalid content type. image_url is only supported by certain models."
    ),
    "on-llama-cpp": Fail(500, "image input is not supported - hint: provide the mmproj"),
    "on-ollama": Fail(400, "this model does not support image input"),
    "on-vllm": Fail(400, "on-vllm is not a multimodal model"),
    "on-openrouter": Fail(404, "No endpoints found that support image input"),
    "on-groq": Fail(400, "messages[0].content must be a string"),
}


def _refuse_images(chat, path):
    if not (images := chat.images):
        return None
    if chat.model in _TEXT_ONLY_MODELS:
        return _TEXT_ONLY_MODELS[chat.model]
    if path.startswith("/groq") and len(images) > 3:
        return Fail(400, "Too many images provided.  This model supports up to 3 images")
    if chat.wire == "anthropic" and len(images) > 100:
        return Fail(400, "too much media: 0 document pages + 101 images > 100")
    return next(filter(None, (_refuse_image(chat, len(images), *each) for each in images)), None)


def _refuse_image(chat, count, where, kind, data):
    import PIL.Image  # The frameworks' environments use this file, and may lack it.

    if where == "tool" and chat.wire == "openai":
        return Fail(400, "Image URLs are only allowed for messages with role 'user'.")
    if where == "tool" and re.match(r"gemini-[12]", chat.model):
        return Fail(400, "Multimodal function responses are not supported for this model.")
    if where == "error":
        return Fail(400, "tool_result: all content must be type `text` if `is_error` is true")
    if kind not in ("image/png", "image/jpeg", "image/gif", "image/webp"):
        return Fail(400, "You uploaded an unsupported image.", "invalid_image_format")
    pixels = PIL.Image.open(io.BytesIO(data))
    if chat.wire == "anthropic":
        if pixels.get_format_mimetype() != kind:
            return Fail(400, f"Image does not match the provided media type {kind}")
        if len(data) * 4 / 3 > 5 * 2**20:
            return Fail(400, "image exceeds 5 MB maximum")
        if max(pixels.size) > (2000 if count > 20 else 8000):
            return Fail(400, "At least one of the image dimensions exceed max allowed size")
    return None


def in_turn(*replies):
    """Return a script that gives one reply a request, and then repeats the last."""
    left = list(replies)
    return lambda chat: left.pop(0) if len(left) > 1 else left[0]


def _text(content):
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return content or ""


def _halves(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _read_result(text, call_id):
    """Read a tool's result. OpenAI has no flag for an error, so clients wrap one in an object."""
    with suppress(ValueError):
        match json.loads(text):
            case {"error": str(error), **rest} if not rest:
                return Message("tool", error, call_id=call_id, is_error=True)
    return Message("tool", text, call_id=call_id)


class OpenAI:
    name = "openai"

    def refuse(self, chat, path):
        count, body = len(chat.tools), chat.body
        if count > 128 and re.match(r"gpt-\d", chat.model):
            wanted = f"maximum length 128, but got an array with length {count} instead"
            message = f"Invalid 'tools': array too long. Expected an array with {wanted}."
            return Fail(400, message, "array_above_max_length")
        if count > 128 and path.startswith("/groq"):
            return Fail(400, "'tools' : maximum number of items is 128")
        if count > 350 and path.startswith("/xai"):
            return Fail(400, body={"error": "Maximum tools limit reached. The maximum is 350."})
        if "max_tokens" in body and re.match(r"gpt-[56]|o\d", chat.model):
            return Fail(400, "Unsupported parameter: 'max_tokens'.", "unsupported_parameter")
        reasons = re.match(r"gpt-(5\.6|6)", chat.model) and body.get("reasoning_effort") != "none"
        if count and reasons:
            problem = f"Function tools with reasoning_effort are not supported for {chat.model}"
            advice = "use /v1/responses or set reasoning_effort to 'none'"
            return Fail(400, f"{problem} in /v1/chat/completions. To use function tools, {advice}.")
        return None

    def read(self, body):
        messages = [
            _read_result(_text(each["content"]), each["tool_call_id"])
            if each["role"] == "tool"
            else Message(
                each["role"].replace("developer", "system"),
                _text(each.get("content")),
                [self._call(call) for call in each.get("tool_calls") or []],
            )
            for each in body["messages"]
        ]
        functions = [tool["function"] for tool in body.get("tools") or []]
        return messages, {each["name"]: each.get("parameters") for each in functions}

    def _call(self, call):
        arguments = call["function"]["arguments"]
        with suppress(ValueError):
            arguments = json.loads(arguments)
        return Call(call["function"]["name"], arguments, call["id"])

    def error(self, fail):
        kind = "server_error" if fail.status >= 500 else "invalid_request_error"
        return {"error": {"message": fail.message, "type": kind, "code": fail.code}}

    def whole(self, say, model):
        message = {"role": "assistant", "content": say.text or None}
        message |= self._extras(say)
        if say.calls:
            message["tool_calls"] = [self._tool_call(call, call.text) for call in say.calls]
        choice = {"index": 0, "message": message, "finish_reason": self._finish(say)}
        return self._frame(model, "chat.completion", [choice], usage=self._usage(say))

    def stream(self, say, model):
        def chunk(delta, finish=None):
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            return self._frame(model, "chat.completion.chunk", [choice])

        body = [chunk({"role": "assistant"}), *map(chunk, say.deltas or ())]
        body += [chunk({key: value}) for key, value in self._extras(say).items()]
        body += [chunk({"content": half}) for half in _halves(say.text)]
        for index, call in enumerate(say.calls):
            pieces = [self._tool_call(call, "")]
            pieces += [{"function": {"arguments": half}} for half in _halves(call.text)]
            body += [chunk({"tool_calls": [{"index": index, **piece}]}) for piece in pieces]
        usage = self._usage(say)
        last = self._frame(model, "chat.completion.chunk", [], usage=usage, x_groq={"usage": usage})
        return body, [chunk({}, self._finish(say)), last, "[DONE]"]

    def _extras(self, say):
        extras = {"reasoning_content": say.reasoning, "refusal": say.refusal}
        return {key: value for key, value in extras.items() if value}

    def _tool_call(self, call, arguments):
        function = {"name": call.name, "arguments": arguments}
        return {"id": call.id, "type": "function", "function": function}

    def _finish(self, say):
        return say.finish or ("tool_calls" if say.calls else "stop")

    def _usage(self, say):
        return {
            "prompt_tokens": say.input_tokens,
            "completion_tokens": say.output_tokens,
            "total_tokens": say.input_tokens + say.output_tokens,
        }

    def _frame(self, model, kind, choices, **more):
        return {"id": "c", "object": kind, "created": 1, "model": model, "choices": choices, **more}


class Responses:
    name = "responses"
    error = OpenAI.error
    _numbers = itertools.count(1)

    def refuse(self, chat, path):
        asked = {call.id for message in chat.messages for call in message.calls}
        if asked != {message.call_id for message in chat.messages if message.role == "tool"}:
            return Fail(400, "Each function call needs its output, and each output its call.")
        if unknown := chat.body.keys() & {"messages", "max_tokens", "stop", "stream_options"}:
            return Fail(400, f"Unknown parameter: '{min(unknown)}'.", "unknown_parameter")
        reasoning = [item for item in chat.body["input"] if item.get("type") == "reasoning"]
        if chat.body.get("store") is False and not all("encrypted_content" in r for r in reasoning):
            return Fail(404, "Item not found. Items are not persisted when `store` is false.")
        return None

    def read(self, body):
        messages = [Message("system", body["instructions"])] if body.get("instructions") else []
        for item in body["input"]:
            if item.get("type") == "function_call":
                if messages[-1].role != "assistant":
                    messages.append(Message("assistant", ""))
                call = OpenAI()._call({"id": item["call_id"], "function": item})
                messages[-1].calls.append(call)
            elif item.get("type") == "function_call_output":
                messages.append(_read_result(_text(item["output"]), item["call_id"]))
            elif "role" in item:
                role = item["role"].replace("developer", "system")
                messages.append(Message(role, _text(item["content"])))
        return messages, {tool["name"]: tool["parameters"] for tool in body.get("tools") or []}

    def whole(self, say, model):
        status = say.finish if say.finish in ("failed", "cancelled") else "incomplete"
        status = status if say.finish else "completed"
        usage = {
            "input_tokens": say.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": say.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": say.input_tokens + say.output_tokens,
        }
        return {
            "id": f"resp_{next(self._numbers)}",
            "object": "response",
            "created_at": 1,
            "model": model,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "status": status,
            "incomplete_details": {"reason": say.finish} if status == "incomplete" else None,
            "output": list(self._items(say)),
            "usage": usage,
        }

    def stream(self, say, model):
        whole = self.whole(say, model)
        opening = {**whole, "status": "in_progress", "output": [], "usage": None}
        events = [("created", {"response": opening | {"incomplete_details": None}})]
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "item_id": item["id"], "content_index": 0}
            events += [(kind, at | rest) for kind, rest in self._item_events(item)]
        events += [(whole["status"].replace("cancelled", "incomplete"), {"response": whole})]
        *body, last = (
            {"type": f"response.{kind}", "sequence_number": number, **rest}
            for number, (kind, rest) in enumerate(events)
        )
        return body, [last]

    def _items(self, say):
        summary = [{"type": "summary_text", "text": say.reasoning}] * bool(say.reasoning)
        key = say.calls[0].id if say.calls else "last"
        yield {"type": "reasoning", "id": f"rs_{key}", "summary": summary, "encrypted_content": "e"}
        message = {"type": "message", "role": "assistant", "status": "completed"}
        for phase, text in {"commentary": say.commentary, "final_answer": say.text}.items():
            if text:
                content = [{"type": "output_text", "text": text, "annotations": []}]
                yield message | {"id": f"msg_{phase}_{key}", "phase": phase, "content": content}
        if say.refusal:
            yield message | {"id": "msg", "content": [{"type": "refusal", "refusal": say.refusal}]}
        for call in say.calls:
            ids = {"id": f"fc_{call.id}", "call_id": call.id}
            yield {"type": "function_call", **ids, "name": call.name, "arguments": call.text}

    def _item_events(self, item):
        if item["type"] == "reasoning":
            kind, empty, text = "reasoning_summary_text", {"summary": []}, _text(item["summary"])
        elif item["type"] == "function_call":
            kind, empty, text = "function_call_arguments", {"arguments": ""}, item["arguments"]
        else:
            (part,) = item["content"]
            kind, empty, text = part["type"], {"content": []}, part.get("text") or part["refusal"]
        yield "output_item.added", {"item": item | empty}
        for half in _halves(text):
            yield f"{kind}.delta", {"delta": half, "summary_index": 0, "logprobs": []}
        yield "output_item.done", {"item": item}


class Anthropic:
    name = "anthropic"

    def refuse(self, chat, path):
        if json.dumps(chat.body).count('"cache_control": {') > 4:
            return Fail(400, "A maximum of 4 blocks with cache_control may be provided.")
        return None

    def read(self, body):
        messages = [Message("system", _text(body["system"]))] if body.get("system") else []
        for each in body["messages"]:
            blocks = each["content"] if isinstance(each["content"], list) else []
            messages += [
                Message("tool", _text(b.get("content")), [], b["tool_use_id"], b["is_error"])
                for b in blocks
                if b["type"] == "tool_result"
            ]
            calls = [Call(b["name"], b["input"], b["id"]) for b in blocks if "input" in b]
            if (text := _text(each["content"])) or calls:
                messages.append(Message(each["role"], text, calls))
        return messages, {tool["name"]: tool["input_schema"] for tool in body.get("tools", [])}

    def error(self, fail):
        kinds = {401: "authentication", 404: "not_found", 429: "rate_limit", 529: "overloaded"}
        kind = kinds.get(fail.status, "api" if fail.status >= 500 else "invalid_request")
        return {"type": "error", "error": {"type": f"{kind}_error", "message": fail.message}}

    def whole(self, say, model):
        thinking = {"type": "thinking", "thinking": say.reasoning, "signature": "s"}
        blocks = [thinking] if say.reasoning else []
        blocks += [{"type": "text", "text": say.text}] if say.text else []
        blocks += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
            for call in say.calls
        ]
        return {
            "id": "m",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": blocks,
            "stop_reason": say.finish or ("tool_use" if say.calls else "end_turn"),
            "usage": {
                "input_tokens": say.input_tokens - say.cached_tokens,
                "cache_read_input_tokens": say.cached_tokens,
                "output_tokens": say.output_tokens,
            },
        }

    def stream(self, say, model):
        whole = self.whole(say, model)
        usage = whole["usage"] | {"output_tokens": 0}
        opening = {**whole, "content": [], "stop_reason": None, "usage": usage}
        body = [{"type": "message_start", "message": opening}]
        texts = [*filter(None, [say.reasoning, say.text]), *(call.text for call in say.calls)]
        for index, (block, text) in enumerate(zip(whole["content"], texts, strict=True)):
            if (key := block["type"]) != "tool_use":
                empty, kind = {key: ""}, f"{key}_delta"
            else:
                empty, kind, key = {"input": {}}, "input_json_delta", "partial_json"
            events = [("start", {"content_block": block | empty})]
            events += [("delta", {"delta": {"type": kind, key: half}}) for half in _halves(text)]
            events += [("stop", {})]
            body += [{"type": f"content_block_{e}", "index": index, **rest} for e, rest in events]
        end = {"delta": {"stop_reason": whole["stop_reason"]}, "usage": whole["usage"]}
        return body, [{"type": "message_delta", **end}, {"type": "message_stop"}]


class Gemini:
    name = "gemini"

    def refuse(self, chat, path):
        if len(chat.tools) > 512:
            return Fail(400, "At most 512 function declarations can be specified.")
        return None

    def read(self, body):
        system = body.get("systemInstruction")
        messages = [Message("system", _text(system["parts"]))] if system else []
        for each in body["contents"]:
            parts = each["parts"]
            results = [part["functionResponse"] for part in parts if "functionResponse" in part]
            messages += [
                Message("tool", self._result(r), [], r.get("id"), "error" in r["response"])
                for r in results
            ]
            asked = [part["functionCall"] for part in parts if "functionCall" in part]
            calls = [Call(call["name"], call.get("args", {}), call.get("id")) for call in asked]
            if (text := _text(parts)) or calls:
                messages.append(Message(each["role"].replace("model", "assistant"), text, calls))
        declared = [each for tool in body.get("tools", []) for each in tool["functionDeclarations"]]
        keys = ("parametersJsonSchema", "parameters_json_schema", "parameters")
        return messages, {d["name"]: next((d[k] for k in keys if k in d), None) for d in declared}

    def _result(self, result):
        """Unwrap a result's text. Gemini takes only objects, so clients wrap text in one."""
        values = list(result["response"].values())
        wrapped = len(values) == 1 and isinstance(values[0], str)
        return values[0] if wrapped else json.dumps(result["response"])

    def error(self, fail):
        names = {401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}
        name = names.get(fail.status, "UNAVAILABLE" if fail.status >= 500 else "INVALID_ARGUMENT")
        return {"error": {"code": fail.status, "message": fail.message, "status": name}}

    def whole(self, say, model):
        return self._last(say, model, [{"text": say.text}] * bool(say.text) + self._calls(say))

    def stream(self, say, model):
        parts = [{"text": half, "thought": True} for half in _halves(say.reasoning)]
        parts += [{"text": half} for half in _halves(say.text)] + self._calls(say)
        body = [self._frame(model, [part]) for part in parts]
        return body, [self._last(say, model, [{"text": ""}])]

    def _calls(self, say):
        return [
            {"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}}
            for call in say.calls
        ]

    def _last(self, say, model, parts):
        usage = {"promptTokenCount": say.input_tokens, "candidatesTokenCount": say.output_tokens}
        frame = self._frame(model, parts, finishReason=say.finish or "STOP")
        return {**frame, "usageMetadata": usage}

    def _frame(self, model, parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, **more}
        return {"candidates": [candidate], "modelVersion": model}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # A client may hang up.
            super().handle()

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.partition("?")[0]
        if "/models/" in path:
            model, _, verb = path.partition("/models/")[2].rpartition(":")
            wire, streams = Gemini(), verb.startswith("stream")
        else:
            wires = {"messages": Anthropic, "responses": Responses, "completions": OpenAI}
            wire = wires[path.rpartition("/")[2]]()
            model, streams = body["model"], body.get("stream")
        headers = {name.lower(): value for name, value in self.headers.items()}
        chat = Chat(wire.name, model, *wire.read(body), body, headers, self.client_address[1])
        self.server.chats.append(chat)
        reply = wire.refuse(chat, path) or _refuse_images(chat, path) or self.server.answer(chat)
        if isinstance(reply, Fail):
            self._send(reply.status, reply.body or wire.error(reply), reply.headers)
        elif streams:
            self._stream(wire, reply, model)
        else:
            self._send(200, wire.whole(reply, model), {})

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def _send(self, status, body, headers):
        data = json.dumps(body).encode()
        usual = {"content-type": "application/json", "content-length": len(data)}
        self._start(status, usual | headers)
        self.wfile.write(data)

    def _stream(self, wire, say, model):
        events, ending = wire.stream(say, model)
        if fail := Fail(529, "Overloaded") if say.breaks == "error" else say.breaks:
            ending = [fail.body or wire.error(fail)] if isinstance(fail, Fail) else []
        self._start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in events + ending:
            name = f"event: {event['type']}\n" if wire.name == "anthropic" else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
            self.wfile.write(f"{len(data):x}\r\n{data}\r\n".encode())
        if say.breaks == "drops":
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")


class ModelServer(ThreadingHTTPServer):
    """The server answers by its `script`, and keeps every request in `chats`.

    `script` may be replaced. What it raises is raised on exit.
    """

    request_queue_size = 128

    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.chats = []
        self._raised = []
        self.root = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.root}/v1"
        """The base URL for an OpenAI-compatible client."""

    def url_for(self, provider):
        return self.root if provider in ("anthropic", "google") else f"{self.root}/{provider}/v1"

    def answer(self, chat):
        try:
            reply = self.script(chat)
        except Exception as error:
            self._raised.append(error)
            return Fail(400, f"the script raised {error!r}")
        if isinstance(reply, Fail):
            return reply
        say = Say(reply) if isinstance(reply, str) else reply
        calls = [
            Call(call.name, call.arguments, call.id or f"call_{chat.turn}_{index}")
            for index, call in enumerate(say.calls)
        ]
        return Say(**{**vars(say), "calls": calls})

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        if self._raised:
            raise self._raised[0]
