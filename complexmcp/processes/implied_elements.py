"""A diagram implies participants, lanes and associations, which a file and its layout both name."""

from dataclasses import dataclass

from complexmcp.processes.model import Diagram, Flow, Node


@dataclass(frozen=True, slots=True)
class Participant:
    """A participant is the frame around a pool, or a party known only by its message flows."""

    id: str
    name: str
    pool: str = ""


class ImpliedElements:
    """These are a diagram's participants, lanes and associations, each with an unused id."""

    def __init__(self, diagram: Diagram) -> None:
        self._diagram = diagram
        ends = [end for flow in diagram.message_flows for end in (flow.source, flow.target)]
        flows = (*diagram.flows, *diagram.message_flows)
        self._taken = {*diagram.by_id, *ends, *(flow.id for flow in flows)}
        self.collaboration = self.make_id("collaboration")
        self.lanes = {pool.id: self._name_lanes(pool) for pool in diagram.children[""]}
        """For each process, the id of each lane by its name."""
        self.participants = self._list_participants([it for it in ends if it not in diagram.by_id])
        """It is empty if the diagram is one plain process."""
        self.associations = [
            Flow(self.make_id("association"), event.id, diagram[event.attached_to].handler)
            for event in diagram.nodes
            if event.attached_to and event.trigger == "compensate"
            if diagram[event.attached_to].handler
        ]

    def make_id(self, stem: str) -> str:
        """Return an id that is not yet in use."""
        key, number = stem, 1
        while key in self._taken:
            number += 1
            key = f"{stem}_{number}"
        self._taken.add(key)
        return key

    def list_contents(self, holder: Node) -> list[Node]:
        """Return the nodes within a process at any depth, without those of processes it calls."""
        found = list(self._diagram.children[holder.id])
        for node in found:
            found += self._diagram.children[node.id]
        return found

    def _name_lanes(self, pool: Node) -> dict[str, str]:
        names = dict.fromkeys(node.lane for node in self.list_contents(pool) if node.lane)
        return {name: self.make_id("lane") for name in names}

    def _list_participants(self, parties: list[str]) -> list[Participant]:
        pools = self._diagram.pools
        has_lanes = any(self.lanes[pool.id] for pool in pools)
        if len(pools) < 2 and not has_lanes and not self._diagram.message_flows:
            return []
        titles = {it.element: it.title for page in self._diagram.pages for it in page.shapes}
        names = {party: titles.get(party) or "" for party in parties if party}
        found = []
        for pool in pools:
            own = next((key for key, name in names.items() if name and name == pool.name), "")
            names.pop(own, None)
            found.append(Participant(own or self.make_id("participant"), pool.name, pool.id))
        return found + [Participant(key, name) for key, name in names.items()]
