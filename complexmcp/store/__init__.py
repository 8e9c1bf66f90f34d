"""Episodes on disk. docs/store.md describes the format."""
