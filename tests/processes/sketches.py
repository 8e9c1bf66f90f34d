"""A sketch is a short way to write a BPMN file in a test.

    sketch("start > A > and1 > B > and2 > S > end; and1 > C > and2; late > D > end2",
           S=sub("start3 > E > end3"), late=boundary("S", "timer", "PT1H"))

A word is a node's id and its name. One that is not given as a keyword is a task, unless it is
`start`, `end`, `xor`, `and`, `or` or `race` (event-based), with any digits after it. A flow's id is
`source-target`. `xor [amount > 5] > A` gives a flow a condition, and `xor [else] > B` makes it the
default. `other_pools={"shop": "start9 > X > end9"}` adds processes, which `call("shop")` can call,
and `messages="A > X"` adds message flows.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr

MIWG = Path(__file__).parents[3] / "shared/data/bpmn_miwg"
"""The interchange group's diagrams. A test that needs them skips where they are absent."""

_TAGS = {
    "start": "startEvent",
    "end": "endEvent",
    "xor": "exclusiveGateway",
    "and": "parallelGateway",
    "or": "inclusiveGateway",
    "race": "eventBasedGateway",
    "catch": "intermediateCatchEvent",
    "throw": "intermediateThrowEvent",
}
_STEP = re.compile(r"(\w+)\s*(?:\[(.*?)\](?=\s*>))?")

LOOP = "<standardLoopCharacteristics/>"


@dataclass
class Element:
    tag: str
    attributes: str = ""
    inner: str = ""
    paths: str = ""
    """The nodes and flows within a sub-process."""
    beside: str = ""
    """XML that goes after it, in which `{id}` is its id."""
    root: str = ""
    """XML that goes at the top of the file."""


def items(count=None, *, sequential=False, until=""):
    """Return the marker of a multi-instance activity, to pass as `loop`."""
    tag = "multiInstanceLoopCharacteristics"
    inner = f"<loopCardinality>{count}</loopCardinality>" if count else ""
    inner += f"<completionCondition>{escape(until)}</completionCondition>" if until else ""
    return f'<{tag} isSequential="{str(sequential).lower()}">{inner}</{tag}>'


def task(loop="", tag="userTask"):
    return Element(tag, inner=loop)


def sub(paths, loop="", tag="subProcess"):
    return Element(tag, inner=loop, paths=paths)


def event_sub(paths):
    return Element("subProcess", 'triggeredByEvent="true"', paths=paths)


def call(process, loop=""):
    return Element("callActivity", f'calledElement="{process}"', loop)


def event(kind, trigger, code="", *, interrupts=True):
    """Return a `start`, `end`, `catch` or `throw` event. A timer's code is its ISO 8601 text."""
    inner, root = _define(trigger, code)
    attributes = "" if interrupts else 'isInterrupting="false"'
    return Element(_TAGS[kind], attributes, inner, root=root)


def boundary(host, trigger, code="", *, interrupts=True):
    inner, root = _define(trigger, code)
    attributes = f'attachedToRef="{host}" cancelActivity="{str(interrupts).lower()}"'
    return Element("boundaryEvent", attributes, inner, root=root)


def undoes(host, loop=""):
    """Return a task that compensates `host`. Name it alone in the paths, as in `...; UndoA`."""
    beside = (
        f'<boundaryEvent id="on_{{id}}" attachedToRef="{host}"><compensateEventDefinition/>'
        '</boundaryEvent><association id="to_{id}" sourceRef="on_{id}" targetRef="{id}"/>'
    )
    return Element("userTask", 'isForCompensation="true"', loop, beside=beside)


def sketch(paths, *, other_pools=None, messages="", **elements):
    """Return the bytes of a BPMN file, whose first process has the id `main`."""
    roots = "".join(dict.fromkeys(each.root for each in elements.values()))
    processes = "".join(
        f'<process id="{key}" isExecutable="true">{_write_body(body, elements)}</process>'
        for key, body in {"main": paths, **(other_pools or {})}.items()
    )
    sent = "".join(
        f'<messageFlow id="{source}-{target}" sourceRef="{source}" targetRef="{target}"/>'
        for source, target in re.findall(r"(\w+) > (\w+)", messages)
    )
    sent = sent and f'<collaboration id="collaboration">{sent}</collaboration>'
    namespace = "http://www.omg.org/spec/BPMN/20100524/MODEL"
    head = f'<definitions xmlns="{namespace}" id="sketch" targetNamespace="urn:sketch">'
    return f"{head}{roots}{sent}{processes}</definitions>".encode()


def _define(trigger, code):
    """Return an event's definition, and the message, signal or error that it refers to."""
    attributes = inner = root = ""
    if trigger == "timer":
        tag = "timeCycle" if code.startswith("R") else "timeDuration"
        inner = f'<{tag}>"{code or "PT1H"}"</{tag}>'
    elif trigger == "conditional":
        inner = f"<condition>{escape(code)}</condition>"
    elif code and trigger in ("link", "compensate"):
        attributes = f'{"name" if trigger == "link" else "activityRef"}="{code}"'
    elif code:
        attributes = f'{trigger}Ref="{trigger}_{code}"'
        coded = f'{trigger}Code="{code}"' if trigger in ("error", "escalation") else ""
        root = f'<{trigger} id="{trigger}_{code}" name="{code}" {coded}/>'
    return f"<{trigger}EventDefinition {attributes}>{inner}</{trigger}EventDefinition>", root


def _write_body(paths, elements):
    chains = [_STEP.findall(path) for path in paths.split(";")]
    flows = [
        (f"{source}-{target}", source, target, condition)
        for chain in chains
        for (source, condition), (target, _) in zip(chain, chain[1:], strict=False)  # noqa: RUF007
    ]
    parts = []
    for key in dict.fromkeys(key for chain in chains for key, _ in chain):
        node = elements.get(key) or Element(_TAGS.get(key.rstrip("0123456789"), "userTask"))
        default = "".join(f' default="{it[0]}"' for it in flows if (it[1], it[3]) == (key, "else"))
        inner = "".join(f"<incoming>{it[0]}</incoming>" for it in flows if it[2] == key)
        inner += "".join(f"<outgoing>{it[0]}</outgoing>" for it in flows if it[1] == key)
        inner += node.inner + (_write_body(node.paths, elements) if node.paths else "")
        head = f'{node.tag} id="{key}" name={quoteattr(key)} {node.attributes}{default}'
        parts.append(f"<{head}>{inner}</{node.tag}>{node.beside.format(id=key)}")
    for key, source, target, condition in flows:
        inner = f"<conditionExpression>{escape(condition)}</conditionExpression>"
        parts.append(
            f'<sequenceFlow id="{key}" sourceRef="{source}" targetRef="{target}">'
            f"{inner if condition not in ('', 'else') else ''}</sequenceFlow>"
        )
    return "".join(parts)
