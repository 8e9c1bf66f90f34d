"""Tool schemas, rewritten into the subset of JSON Schema that a model provider takes."""

from complexmcp.llm.schemas.arguments import restore_arguments
from complexmcp.llm.schemas.conversion import convert_schema, schema_diff
from complexmcp.llm.schemas.dialects import PROVIDERS
from complexmcp.llm.schemas.inlining import SchemaError
from complexmcp.llm.schemas.linting import lint

__all__ = ["PROVIDERS", "SchemaError", "convert_schema", "lint", "restore_arguments", "schema_diff"]
