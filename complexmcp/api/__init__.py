"""The functions that users call. This layer turns names and paths into ready objects."""
