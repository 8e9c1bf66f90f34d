"""A campaign's task says which of the company's quirks were in force. Agents are not shown this."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class QuirkFact:
    """A quirk fact describes one quirk as it stands in one episode."""

    kind: str
    """One of `QUIRKS`. A company has at most one of each."""
    text: str
    """What it is, in a sentence, for reports."""
    since: int
    """The episode from which it has been like this: 0, or that in which it changed."""
    at_stake: bool
    """True if an agent that does this task without knowing of it is likely to run into it."""

    @property
    def fault(self) -> str:
        """Return the kind of fault with which the trace marks each call that ran into it."""
        return f"quirk_{self.kind}"


@dataclass(frozen=True, slots=True)
class CampaignData:
    """The campaign data places a task in its campaign."""

    episode: int
    quirks: tuple[QuirkFact, ...] = ()
    allowed_s: float = 0.0
    """The simulated time within which the task counts as done promptly."""
