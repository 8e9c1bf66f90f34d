"""An OpenAPI file's operations are tools that call an API, here one on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import complexmcp as cm

pytest.importorskip("fastmcp", reason="it needs the openapi extra")

TOKEN = "tok-9f8e7d6c5b4a"
SPEC = """
openapi: 3.0.3
info: {title: Shop, version: 1.0}
paths:
  /orders/{id}:
    get:
      operationId: getOrder
      parameters:
        - {name: id, in: path, required: true, schema: {type: integer}}
        - {name: X-Api-Key, in: header, required: true, schema: {type: string}}
      responses: {200: {description: An order}}
  /orders:
    post:
      operationId: addOrder
      requestBody:
        content: {application/json: {schema: {$ref: "#/components/schemas/Order"}}}
      responses: {200: {description: Its id}}
components:
  schemas:
    Order: {type: object, required: [item], properties: {item: {type: string, example: 2026-01-31}}}
"""
MERGING = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(30)
)
DOUBLING = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MANY_PATHS = {f"/{n}": {"get": {}} for n in range(10_001)}
ADD = ("shop_addOrder", {"item": "tea"})


def get(number):
    return "shop_getOrder", {"id": number}


class Shop(BaseHTTPRequestHandler):
    """An order's id above 299 is the status to answer with."""

    def do_GET(self):
        number = int(self.path.rpartition("/")[2])
        self.reply(number if number > 299 else 200, {"key": self.headers["X-Api-Key"]})

    def do_POST(self):
        self.reply(200, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def reply(self, status, data):
        self.server.seen.append((self.command, self.path, self.headers["X-Api-Key"]))
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Location", "/v1/orders/1")
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api():
    with HTTPServer(("127.0.0.1", 0), Shop) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def shop(api, scenario, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", TOKEN)

    def make(*faults, spec=SPEC, **keys):
        Path("shop.yaml").write_text(spec)
        entry = {"openapi": "shop.yaml", "url": f"{api.url}/v1"}
        entry |= {"headers": {"X-Api-Key": "${SHOP_KEY}"}, **keys}
        return scenario(*faults, mcp_servers={"shop": entry})

    return make


def test_operations_are_tools_that_send_the_headers_and_hide_them(shop, api, caller):
    agent = caller(lambda tools: tools.list_tools(), get(7), ADD)
    episode = cm.run(shop(), agent=agent)
    specs, order, added = agent.seen
    assert {it.name: it.read_only for it in specs} == {get(7)[0]: True, ADD[0]: False}
    assert api.seen == [("GET", "/v1/orders/7", TOKEN), ("POST", "/v1/orders", TOKEN)]
    assert (order.data, added.data) == ({"key": "<hidden>"}, {"item": "tea"})
    assert TOKEN not in repr([episode.events, episode.repro, [c.real_json for c in episode.calls]])
    assert cm.replay(episode).digest == episode.digest
    assert len(api.seen) == 2


def test_yaml_text_without_quotes_reaches_the_agent_as_it_was_written(shop, caller):
    written = ["2026-01-31T09:00:00Z", "0000-00-00", "007", "+49301", "=", "NO"]
    keys = f"enum: [{', '.join(written)}], x-since: {{2026-01-31: 7}}"
    spec = SPEC.replace("example: 2026-01-31", keys).replace("3.0.3", "3.1")
    agent = caller(lambda tools: {it.name: it.input_schema for it in tools.list_tools()})
    cm.run(shop(spec=spec), agent=agent)
    assert agent.seen[0][ADD[0]]["properties"]["item"]["enum"] == written


def test_a_lost_reply_reaches_the_api_and_the_run_can_be_a_recording(shop, api, scenario, caller):
    cm.sweep(shop({"kind": "lost_reply"}), agents=[caller(ADD)], seeds=[0], workers=1, out="live")
    agent = caller(ADD)
    cm.run(scenario(mcp_servers={"shop": {"recording": "live"}}), agent=agent)
    assert (len(api.seen), agent.seen[0].data) == (1, {"item": "tea"})


@pytest.mark.parametrize(
    ("status", "ended_by"),
    [(404, "answer"), (401, "infra_error"), (503, "infra_error"), (302, "infra_error")],
)
def test_only_an_error_that_the_request_caused_is_scored(shop, api, caller, status, ended_by):
    episode = cm.run(shop(), agent=caller(get(status)))
    assert (episode.ended_by, len(api.seen)) == (ended_by, 1)
    assert str(status) in (episode.error or episode.calls[0].text)
    assert TOKEN not in f"{episode.error} {episode.calls[0].real_json}"


def test_an_api_that_hangs_up_leaves_the_episode_unscored(shop, caller, monkeypatch):
    monkeypatch.setattr(Shop, "do_GET", lambda _: None)
    assert cm.run(shop(), agent=caller(get(1))).ended_by == "infra_error"


def test_a_reference_to_a_url_is_refused_and_not_fetched(shop, api):
    spec = SPEC.replace("#/components", f"{api.url}/1#/components")
    with pytest.raises(cm.ScenarioError, match="is outside the file"):
        cm.run(shop(spec=spec), agent="idle")
    assert api.seen == []


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"spec": "swagger: '2.0'"}, "Swagger 2"),
        ({"spec": "a: [b"}, "line 1, column 6: not valid YAML"),
        ({"spec": '{"a": 1,}'}, "not valid JSON"),
        ({"spec": SPEC.replace("openapi: ", "openapi:\xa0")}, "line 2 has a no-break space"),
        ({"spec": SPEC.replace("schemas/Order", "schemas/Ordr")}, 'Ordr" names nothing'),
        ({"spec": json.dumps({"openapi": "3.1.0", "paths": MANY_PATHS})}, "10,000 operations"),
        ({"spec": DOUBLING}, "its aliases expand"),
        ({"spec": MERGING}, "its aliases expand"),
        ({"spec": "a: &a [*a]"}, "an alias holds itself"),
        ({"spec": ""}, "expected an OpenAPI 3 file"),
        ({"spec": "openapi: 3.1.0\ninfo: {version: b}\npaths: {}"}, "info.title: Field required"),
        ({"spec": "a: 1"}, "expected an OpenAPI 3 file"),
        ({"spec": "openapi: 3.1.0\ninfo: {title: a, version: b}\npaths: {}"}, "no operation"),
        ({"spec": "openapi: 3.1.0\npaths: 3"}, "not a valid OpenAPI file"),
        ({"openapi": "absent.yaml"}, "absent.yaml: cannot be read"),
        ({"url": None}, "needs the API's base URL"),
    ],
)
def test_a_bad_description_is_refused_with_its_cause(shop, keys, problem):
    with pytest.raises(cm.ScenarioError, match=problem):
        cm.run(shop(**keys), agent="idle")
