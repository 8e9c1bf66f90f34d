"""Agents backed by a language model. They need the `llm` extra; `convert_schema` does not."""
