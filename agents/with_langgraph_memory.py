"""This example gives a model agent an outside memory library: LangGraph's store.

It needs langgraph, and the `llm` and `embeddings` extras:

OPENAI_MODEL=NAME complexmcp campaign learning --agent agents/with_langgraph_memory.py:with_store
"""

import json
import os
from collections.abc import Sequence
from typing import Any

from langgraph.store.memory import InMemoryStore
from langsmith import tracing_context

from complexmcp import llm

NAMESPACE = ("lessons",)
PROMPT = """\
You have just worked on one of a series of tasks in one company:

{experience}

List what you learned about its tools and its user that will help with other tasks. Write one line \
for each, as `topic: lesson`. To correct a lesson, use its topic. Topics so far: {topics}"""


class LangGraphMemory(llm.Memory):
    """The store holds and searches the lessons. Between uses, its items are kept in `data`."""

    def recall(self, data: dict[str, Any], query: str, tools: Sequence[str]) -> list[str]:
        with tracing_context(enabled=False):
            found = load_store(data).search(NAMESPACE, query=query, limit=5)
        return [item.value["text"] for item in found]

    async def remember(
        self, data: dict[str, Any], experience: llm.Experience, ask: Any, max_bytes: int
    ) -> None:
        topics = [topic for topic, _ in data.get("items", [])]
        reply = await ask(PROMPT.format(experience=experience, topics=topics))
        with tracing_context(enabled=False):
            store = load_store(data)
            for line in reply.splitlines():
                topic, _, lesson = line.partition(":")
                if lesson.strip():
                    key = topic.strip("-*` ").lower()
                    store.delete(NAMESPACE, key)  # So that a corrected lesson counts as new.
                    store.put(NAMESPACE, key, {"text": line.strip()})
            items = store.search(NAMESPACE, limit=max_bytes)
        data["items"] = [[item.key, item.value] for item in items]  # Their times would not repeat.
        while data["items"] and len(json.dumps(data)) > max_bytes:
            del data["items"][0]


def load_store(data: dict[str, Any]) -> InMemoryStore:
    store = InMemoryStore(index={"embed": llm.embed, "dims": 384, "fields": ["text"]})
    for key, value in data.get("items", []):
        store.put(NAMESPACE, key, value)
    return store


MODEL = os.environ.get("OPENAI_MODEL", "NAME")
with_store = llm.agent(f"openai:{MODEL}", memory=LangGraphMemory())
