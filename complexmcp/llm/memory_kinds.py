"""The three built-in memories are notes, vector retrieval and a knowledge graph."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from complexmcp.llm.memory import Ask, Experience, LoggedCall, Memory
from complexmcp.llm.tool_access import get_server

_RECALLED_ENTRIES = 4
_RECALLED_FACTS = 30
_HOPS = 2
_USER = "user"

_PURPOSE = """\
You have just worked on one of a series of different tasks in one company. Record what will help \
with later ones: how its tools and servers really behave, what fixed a failure, and the user's \
standing wishes. Leave out this task's own ids and answer. A failure may be a one-off, and the \
company may change, so say how often you have seen a thing, and correct what no longer holds."""

_REWRITE = """\
{purpose}

Your notes so far:
{notes}

What happened:
{experience}

Reply with your whole new notes and nothing else. They replace the old ones. Be brief, and put \
the most useful first: all after {max_chars} characters is lost."""

_EXTRACT = """\
{purpose}

The facts so far:
{facts}

What happened:
{experience}

Reply with a JSON list of the facts that are new, changed or seen again, or with []. Each is \
{{"subject": ..., "relation": ..., "object": ...}}, all text. The subject is a tool's exact name, \
a server (a tool's name up to its first "_") or "user". The relation is a few words. The object \
gives the detail, and names exactly any other tool that is involved. A fact replaces the one with \
the same subject and relation, and an object of null deletes it."""


class Notes(Memory):
    """The model rewrites its notes after each episode. Notes that are too long lose their end."""

    def recall(self, data: dict[str, Any], query: str, tools: Sequence[str]) -> list[str]:
        return [data["notes"]] if data else []

    async def remember(
        self, data: dict[str, Any], experience: Experience, ask: Ask, max_bytes: int
    ) -> None:
        prompt = _REWRITE.format(
            purpose=_PURPOSE,
            notes=data.get("notes") or "(none)",
            experience=experience,
            max_chars=max_bytes * 9 // 10,  # The rest is for JSON's escapes.
        )
        data["notes"] = (await ask(prompt)).strip()
        while data["notes"] and (excess := len(json.dumps(data)) - max_bytes) > 0:
            data["notes"] = data["notes"][: -max(1, excess // 12)]  # The longest escape is 12.


class Vectors(Memory):
    """Past requests, and failures with their fixes, are retrieved by embedding.

    It asks no model, and forgets the oldest episode first. Vectors are computed again rather than
    kept, since they are larger than their texts.
    """

    def recall(self, data: dict[str, Any], query: str, tools: Sequence[str]) -> list[str]:
        from complexmcp.llm.retrieval import measure_similarity

        entries: list[tuple[str, list[str]]] = []
        for episode in reversed(data.get("episodes", [])):  # A tie goes to the newer.
            name, failures = f"Task {episode['number']}", episode["failures"]
            stories = [f"{name} had this failure:\n{each['calls']}" for each in failures]
            entries.append((episode["task"], [f"{name} was: {episode['task']}", *stories]))
            entries += [(e["error"], [story]) for e, story in zip(failures, stories, strict=True)]
        similarity = measure_similarity(query, [key for key, _ in entries])
        nearest = sorted(range(len(entries)), key=lambda at: -similarity[at])[:_RECALLED_ENTRIES]
        return [text for at in nearest for text in entries[at][1]]

    async def remember(
        self, data: dict[str, Any], experience: Experience, ask: Ask, max_bytes: int
    ) -> None:
        episodes = data.setdefault("episodes", [])
        number = episodes[-1]["number"] + 1 if episodes else 1
        failures = list(_list_failures(experience.calls))
        episodes.append({"number": number, "task": experience.task, "failures": failures})
        while episodes and len(json.dumps(data)) > max_bytes:
            del (failures if failures and len(episodes) == 1 else episodes)[0]


def _list_failures(calls: Sequence[LoggedCall]) -> Iterator[dict[str, str]]:
    """Yield each distinct error, with the call before, two after, and the tool's next success."""
    seen = set()
    for at, call in enumerate(calls):
        kind = call.tool, re.sub(r"\d+", "", call.reply)
        if call.is_error and kind not in seen:
            seen.add(kind)
            fixes = [each for each in calls[at:] if each.tool == call.tool and not each.is_error]
            story = dict.fromkeys([*calls[max(0, at - 1) : at + 3], *fixes[:1]])
            yield {"error": f"{call.tool}: {call.reply}", "calls": "\n".join(map(str, story))}


class KnowledgeGraph(Memory):
    """The model extracts facts, and those near the task's tools are recalled.

    A fact replaces an older one with the same subject and relation. The one that has gone longest
    without being stated is forgotten first.
    """

    def recall(self, data: dict[str, Any], query: str, tools: Sequence[str]) -> list[str]:
        import networkx as nx

        facts = data.get("facts", [])
        graph: nx.Graph[str | int] = nx.Graph()
        graph.add_node(_USER)
        graph.add_edges_from((tool, get_server(tool)) for tool in tools)
        for at, (subject, _, detail) in enumerate(facts):
            for name in (subject, *re.findall(r"\w+_\w+", detail)):
                graph.add_edge(name, get_server(name))
                graph.add_edge(name, at)
        # One more edge leads from a tool or a server to a fact about it.
        distance = nx.multi_source_dijkstra_path_length(graph, {_USER, *tools}, cutoff=_HOPS + 1)
        near = sorted((distance[at], -at) for at in range(len(facts)) if at in distance)
        return [" ".join(facts[-at]) for _, at in near[:_RECALLED_FACTS]]

    async def remember(
        self, data: dict[str, Any], experience: Experience, ask: Ask, max_bytes: int
    ) -> None:
        facts = data.setdefault("facts", [])
        known = "\n".join(" | ".join(fact) for fact in facts) or "(none)"
        reply = await ask(_EXTRACT.format(purpose=_PURPOSE, facts=known, experience=experience))
        for subject, relation, detail in _parse_facts(reply):
            facts[:] = [fact for fact in facts if fact[:2] != [subject, relation]]
            if detail:
                facts.append([subject, relation, detail])
        while facts and len(json.dumps(data)) > max_bytes:
            del facts[0]


def _parse_facts(reply: str) -> list[tuple[str, str, str]]:
    """Return the facts in a reply, whatever surrounds them. One to delete has an empty object."""
    facts = []
    for start in re.finditer(r"\{", reply):
        with suppress(ValueError):
            match json.JSONDecoder().raw_decode(reply, start.start())[0]:
                case {"subject": str(subject), "relation": str(relation), "object": detail}:
                    subject = _USER if subject.lower() in (_USER, "the user") else subject.strip()
                    relation = " ".join(relation.lower().replace("_", " ").split())
                    facts.append((subject, relation, "" if detail is None else str(detail)))
    if not facts and not re.search(r"\[\s*\]", reply):
        raise ValueError("the model's reply holds no list of facts")
    return facts


MEMORIES: dict[str, Memory] = {"notes": Notes(), "vector": Vectors(), "graph": KnowledgeGraph()}
