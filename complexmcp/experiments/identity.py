def identity_of(code: object) -> str:
    return str(getattr(code, "__qualname__", ""))
