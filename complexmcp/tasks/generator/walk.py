"""Errands, one after another, until a task has exactly the steps that were asked for."""

from collections.abc import Iterable

from complexmcp.errors import ScenarioError
from complexmcp.servers.tables import Seeded
from complexmcp.servers.toolbox import Toolbox
from complexmcp.tasks.generator.draft import Draft
from complexmcp.tasks.generator.errand import Errand, Story
from complexmcp.tasks.generator.phrasebook import Phrasebook
from complexmcp.tasks.generator.type_graph import TypeGraph
from complexmcp.tasks.task import Task

MOST_TRIES = 5_000
GREETINGS = (
    "I have a few things for you.",
    "Could you work through this list?",
    "Here is today's list.",
    "Please take care of these.",
)


class Generator:
    def __init__(self, members: Iterable[object], toolbox: Toolbox) -> None:
        self.graph = TypeGraph(dict.fromkeys(it for it in members if isinstance(it, Phrasebook)))
        self._toolbox = toolbox

    def make(self, seeded: Seeded, steps: int, width: int | None) -> Task:
        draft, story = Draft(seeded, self._toolbox, steps, width), Story()
        errands: list[str] = []
        for _ in range(MOST_TRIES):
            if errand := Errand(self.graph, draft, story).write():
                errands.append(errand)
            if not draft.left:
                return draft.finish(_request(errands, draft.luck.pick(GREETINGS)))
        raise ScenarioError(
            f"seed {seeded.seed}: the phrasebooks have too little for {steps} steps"
        )


def _request(errands: list[str], greeting: str) -> str:
    if len(errands) == 1:
        return errands[0]
    items = (f"{number}. {errand}" for number, errand in enumerate(errands, start=1))
    return "\n".join([greeting, "", *items])
