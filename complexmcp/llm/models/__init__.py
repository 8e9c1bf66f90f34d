"""This package puts language models behind one interface. Importing it loads no provider's SDK."""

from complexmcp.llm.models.model import (
    BadKey,
    ContextOverflow,
    MalformedCall,
    Model,
    ModelError,
    ModelRefusal,
    NoVision,
    ProviderFailure,
    ReplayMismatch,
    Reply,
    SchemaRejected,
    TooManyTools,
    TruncatedReply,
    UnknownModel,
    WrongApi,
)
from complexmcp.llm.models.opening import open_model

__all__ = [
    "BadKey",
    "ContextOverflow",
    "MalformedCall",
    "Model",
    "ModelError",
    "ModelRefusal",
    "NoVision",
    "ProviderFailure",
    "ReplayMismatch",
    "Reply",
    "SchemaRejected",
    "TooManyTools",
    "TruncatedReply",
    "UnknownModel",
    "WrongApi",
    "open_model",
]
