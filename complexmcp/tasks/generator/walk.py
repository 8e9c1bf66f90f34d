from collections.abc import Iterable

from complexmcp.servers.tables import Seeded
from complexmcp.servers.toolbox import Toolbox
from complexmcp.tasks.task import Task


class Generator:
    def __init__(self, members: Iterable[object], toolbox: Toolbox) -> None: ...

    def make(self, seeded: Seeded, steps: int, width: int | None) -> Task:
        raise NotImplementedError
