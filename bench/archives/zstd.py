"""Zstandard as gpuacct uses it, through the system's library."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_ulonglong, c_void_p

LIBRARY = ctypes.CDLL("libzstd.so.1")
LIBRARY.ZSTD_createCCtx.restype = c_void_p
LIBRARY.ZSTD_compressCCtx.argtypes = [
    c_void_p,
    c_char_p,
    c_size_t,
    c_char_p,
    c_size_t,
    c_int,
]
LIBRARY.ZSTD_getFrameContentSize.argtypes = [c_char_p, c_size_t]
LIBRARY.ZSTD_getFrameContentSize.restype = c_ulonglong
LIBRARY.ZSTD_decompress.argtypes = [c_char_p, c_size_t, c_char_p, c_size_t]
CONTEXT = LIBRARY.ZSTD_createCCtx()


def compress(text: str) -> bytes:
    """For one thread at a time."""
    data = text.encode()
    packed = ctypes.create_string_buffer(len(data) + 1024)
    size = LIBRARY.ZSTD_compressCCtx(CONTEXT, packed, len(packed), data, len(data), 1)
    assert size > 0
    return packed.raw[:size]


def decompress(packed: bytes) -> str:
    data = ctypes.create_string_buffer(
        LIBRARY.ZSTD_getFrameContentSize(packed, len(packed))
    )
    assert LIBRARY.ZSTD_decompress(data, len(data), packed, len(packed)) == len(data)
    return data.raw.decode()
