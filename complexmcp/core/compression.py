"""This module inflates stored data, within a limit on its size."""

import zlib

_PIECE_BYTES = 16 << 20


class TooLarge(ValueError):
    """Compressed data inflates to more than its limit."""


def inflate(packed: bytes, max_bytes: int) -> bytes:
    """Return zlib data inflated, or raise a `ValueError` or a `zlib.error`.

    Large data is measured first, a piece at a time, so that refusing it takes little memory.
    """
    inflater = zlib.decompressobj()
    piece = inflater.decompress(packed, _PIECE_BYTES)
    size = len(piece)
    while piece and size <= max_bytes and not inflater.eof:
        piece = inflater.decompress(inflater.unconsumed_tail, _PIECE_BYTES)
        size += len(piece)
    if size > max_bytes:
        raise TooLarge(f"it inflates to more than {max_bytes:,} bytes")
    if not inflater.eof:  # The checksum comes last.
        raise ValueError("its compressed data is cut short")
    return piece if len(piece) == size else zlib.decompress(packed, bufsize=size)
