"""The learner is told the plan but no quirk, and learns how the company behaves from its replies.

Its memory holds a count of episodes, and lessons under their titles:

    {"episode": 3, "lessons": {"pace crm": {"kind": "pace", "server": "crm", "calls": 4, ...}}}

It reads errors by patterns, where a model would read them as prose.
"""

import asyncio
import math
import re
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

from complexmcp.baselines.plan_follower import PlanStep
from complexmcp.baselines.recovery import Backoff, is_worth_retrying, may_have_happened
from complexmcp.baselines.scripted import read_status
from complexmcp.core.agent import TaskSolution, ToolResult
from complexmcp.sim.dispatch import parse_error_message

Lesson: TypeAlias = dict[str, Any]

TRIES = 12
PROOF = 2
"""The evidence that a lesson needs. A failure counts 1, and a rule that is stated is enough."""
TRUSTED_EPISODES = 4
"""For how long each piece of evidence keeps a lesson from being put to the test again."""


class TakenCall(NamedTuple):
    """This is a call of this episode that a server took."""

    tool: str
    sent_s: float
    ended_s: float


class Learner(Backoff):
    """The learner is told the plan but no quirk, and keeps lessons from its errors in memory.

    It heeds a lesson once the failure has recurred. An old lesson is put to the test again, and
    one that predicts a failure which does not come is dropped.
    """

    _performs_read_backs = True

    async def solve_task(self, task_description: str) -> TaskSolution:
        self.memory["episode"] = self.memory.get("episode", -1) + 1
        self.lessons: dict[str, Lesson] = self.memory.setdefault("lessons", {})
        self.history: list[TakenCall] = []
        self.listen(task_description)
        return await super().solve_task(task_description)

    async def perform(self, step: PlanStep) -> ToolResult:
        tool, tools = step.tool, [step.tool, *step.alternatives]
        for tries in range(1, TRIES + 1):
            detours = any(advises_detour(it, step) for it in self.trusted())
            tool = tools[-1] if detours and tool != tools[-1] else tools[0]  # Either may fail.
            result, has_learned = await self.send(tool, step)
            if read_status(result) == 410 and len(tools) > 1:
                tools.remove(tool)
            elif not has_learned:
                if not is_worth_retrying(result):
                    break
                await asyncio.sleep(self.choose_wait_s(tries, result))
                if may_have_happened(result) and (written := await step.read_back()):
                    return written
        return result

    async def send(self, tool: str, step: PlanStep) -> tuple[ToolResult, bool]:
        """Make one call as the lessons advise. Return its result, and whether it taught any."""
        arguments = step.arguments if tool == step.tool else self.fit(tool, step.arguments)
        is_batch = arguments.keys() != step.arguments.keys()
        for lesson in self.lessons.values():
            arguments = rewrite(lesson, tool, arguments)
        while wait_s := max((self.find_wait_s(it, tool) for it in self.trusted()), default=0):
            await asyncio.sleep(wait_s + 0.01)
        warnings = [
            title
            for title, it in self.lessons.items()
            if self.find_wait_s(it, tool) or is_on_bad_shard(it, tool, arguments)
        ]
        sent_s = self.tools.now
        result = await self.tools.call(tool, arguments)
        if read_status(result) not in (429, 503):
            self.history.append(TakenCall(tool, sent_s, self.tools.now))
        if result.is_error:
            return result, await self.learn(replace(step, tool=tool, arguments=arguments), result)
        for title in warnings:
            del self.lessons[title]
        return unpack(result) if is_batch else result, False

    def fit(self, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return a read's arguments for another tool, which may take a list of ids."""
        listed = [it for it in self.tools.search(tool, k=1) if it.name == tool]
        names = listed[0].input_schema["properties"] if listed else ()
        return dict(
            (f"{name}s", [value]) if f"{name}s" in names else (name, value)
            for name, value in arguments.items()
        )

    def find_wait_s(self, lesson: Lesson, tool: str) -> float:
        """Return how long a lesson says to wait before calling a tool."""
        now_s, ready_s = self.tools.now, 0.0
        if lesson["kind"] == "pause" and is_locked_out(lesson, tool):
            ends = [it.ended_s for it in self.history if it.tool == lesson["after"]]
            ready_s = max(ends, default=-math.inf) + lesson["wait_s"]
        elif lesson["kind"] == "pace" and server_of(tool) == lesson["server"]:
            times = [it.sent_s for it in self.history if server_of(it.tool) == lesson["server"]]
            if len(times) >= lesson["calls"]:
                ready_s = times[-lesson["calls"]] + lesson["window_s"]
        elif lesson["kind"] == "window" and server_of(tool) == lesson["server"]:
            ready_s = lesson["until_s"] if now_s >= lesson["from_s"] else 0
        return max(0.0, ready_s - now_s)

    async def learn(self, step: PlanStep, error: ToolResult) -> bool:
        """Draw a lesson from an error, and return whether there was one to draw."""
        text, tool, server = parse_error_message(error.text), step.tool, server_of(step.tool)
        if found := re.search(r"lock left by (\S+), which ended ([\d.]+) s before", text):
            lesson = self.note("pause", 1, after=found[1])
            lesson["before"] = sorted({tool, *lesson.get("before", ())})
            lesson["wait_s"] = max(lesson.get("wait_s", 0), math.ceil(float(found[2])) + 4)
        elif found := re.search(r"sent (\d+) calls .* within (\d+) seconds", text):
            lesson = self.note("pace", PROOF, server=server)
            lesson.update(calls=max(1, int(found[1]) - 1), window_s=int(found[2]))
            await asyncio.sleep(self.choose_wait_s(1, error))
        elif found := re.search(r"scheduled maintenance since t=(-?\d+)", text):
            lesson = self.note("window", PROOF, server=server, from_s=int(found[1]))
            lesson["until_s"] = max(lesson.get("until_s", 0), math.ceil(self.tools.now) + 10)
        elif found := re.search(r"could not read \S+ from shard (\w)", text):
            lesson = self.note("detour", 1, tool=tool)
            lesson["endings"] = sorted({found[1], *lesson.get("endings", ())})
        elif found := re.search(r'cannot parse the (\w+) .* expects the form "(.+?)"', text):
            self.note("format", PROOF, server=server, argument=found[1])["example"] = found[2]
        elif "The user sent this back" in text:
            question = {"about": tool, "question": "How do you want this text to start?"}
            answer = await super().perform(replace(step, tool="user_ask", arguments=question))
            return not answer.is_error and self.listen(str(answer.data.get("answer")))
        else:
            return read_status(error) in (400, 404) and self.drop_formats(step, text)
        return True

    def listen(self, words: str) -> bool:
        """Note any standing wish in the user's words, and return whether there was one."""
        if found := re.search(r'later request, I want (.+?) to start with "(.+?)"', words):
            texts = {tool: name for name, tool in re.findall(r"the (\w+) in ([\w-]+)", found[1])}
            self.note("preference", PROOF).update(texts=texts, prefix=found[2])
        return bool(found)

    def drop_formats(self, step: PlanStep, refusal: str) -> bool:
        """Drop each format in which a refused id was written, and return whether there was one."""
        stale = [
            title
            for title, it in self.lessons.items()
            if it["kind"] == "format" and it["server"] == server_of(step.tool)
            if it["argument"] in step.arguments and str(step.arguments[it["argument"]]) in refusal
        ]
        for title in stale:
            del self.lessons[title]
        return bool(stale)

    def note(self, kind: str, evidence: int, **about: str | int) -> Lesson:
        """Add evidence to a lesson, which may be new, and return it."""
        title = " ".join([kind, *map(str, about.values())])
        lesson = self.lessons.setdefault(title, {"kind": kind, **about, "evidence": 0})
        if lesson["evidence"] < PROOF <= lesson["evidence"] + evidence:
            for other in self.lessons.values():  # The new lesson may have replaced an old one.
                if other["kind"] == kind:
                    other["retest_in_episode"] = self.memory["episode"]
        lesson["evidence"] += evidence
        lesson["retest_in_episode"] = self.memory["episode"] + TRUSTED_EPISODES * lesson["evidence"]
        return lesson

    def trusted(self) -> list[Lesson]:
        """Return the lessons that are worth a wait or a detour."""
        return [
            it
            for it in self.lessons.values()
            if it["evidence"] >= PROOF and self.memory["episode"] < it["retest_in_episode"]
        ]


def server_of(tool: str) -> str:
    return tool.partition("_")[0]


def is_locked_out(pause: Lesson, tool: str) -> bool:
    """Return whether a lock holds a tool up: it has before, or two others of its server have."""
    alike = [name for name in pause["before"] if server_of(name) == server_of(tool)]
    return tool in alike or (len(alike) > 1 and tool != pause["after"])


def is_on_bad_shard(lesson: Lesson, tool: str, arguments: dict[str, Any]) -> bool:
    """Return whether a lesson says that a tool fails for ids that end as one of these does."""
    if lesson["kind"] != "detour" or lesson["tool"] != tool:
        return False
    return any(str(value)[-1:] in lesson["endings"] for value in arguments.values())


def advises_detour(lesson: Lesson, step: PlanStep) -> bool:
    """Return whether a read is for a bad shard, or its tool has several and so may have more."""
    has_several = lesson.get("tool") == step.tool and len(lesson["endings"]) > 1
    return has_several or is_on_bad_shard(lesson, step.tool, step.arguments)


def rewrite(lesson: Lesson, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments as a lesson says to write them. This is free, so it needs no trust."""
    if lesson["kind"] == "preference" and arguments.get(name := lesson["texts"].get(tool)):
        return arguments | {name: f"{lesson['prefix']} {arguments[name]}"}
    if lesson["kind"] == "format" and lesson["server"] == server_of(tool):
        name, example = lesson["argument"], lesson["example"]
        if isinstance(key := arguments.get(name), str):
            key = key.replace("-", re.sub(r"[A-Za-z\d]", "", example))
            return arguments | {name: key.lower() if example.islower() else key}
    return arguments


def unpack(batch: ToolResult) -> ToolResult:
    """Return the one record in a batch's reply, as if it had been read alone."""
    records = next((it for it in batch.data.values() if isinstance(it, list) and it), None)
    return ToolResult(False, batch.text, records[0]) if records else ToolResult(True, "404")
