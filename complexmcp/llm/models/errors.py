"""How a request to a model fails. Each error is also the one that ends an episode rightly."""

from complexmcp.errors import Ended, InfraError, Misconfigured


class ModelError(Exception):
    """A request to a model failed. The message is one line, with no key in it."""


class ContextOverflow(ModelError, Ended):
    """The conversation and the tools do not fit. A scored failure."""

    def __init__(self, message: str) -> None:
        super().__init__("context_limit")
        self.args = (message,)


class MalformedCall(ModelError):
    """The provider withheld a tool call that the model wrote badly. Tell the model, and go on."""


class ProviderFailure(ModelError, InfraError):
    """The provider gave no reply, through no fault of the agent. Not scored."""


class BadKey(ModelError, Misconfigured):
    """The key is missing, refused or out of credit."""


class UnknownModel(ModelError, Misconfigured):
    """There is no such provider, or it has no such model."""


class SchemaRejected(ModelError, Misconfigured):
    """The provider will not take a tool's definition."""


class TooManyTools(ModelError, Misconfigured):
    """The provider takes fewer tools in one request."""


class OffRecord(ModelError, Misconfigured):
    """The conversation has departed from the recording that is being played."""
