"""Language models behind one small interface. Importing this loads no provider's SDK."""

from complexmcp.llm.models.errors import (
    BadKey,
    ContextOverflow,
    MalformedCall,
    ModelError,
    OffRecord,
    ProviderFailure,
    SchemaRejected,
    TooManyTools,
    UnknownModel,
)
from complexmcp.llm.models.model import Model, Reply
from complexmcp.llm.models.opening import open_model

__all__ = [
    "BadKey",
    "ContextOverflow",
    "MalformedCall",
    "Model",
    "ModelError",
    "OffRecord",
    "ProviderFailure",
    "Reply",
    "SchemaRejected",
    "TooManyTools",
    "UnknownModel",
    "open_model",
]
