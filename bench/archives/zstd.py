"""Zstandard as gpuacct uses it, through the system's library."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p

LIBRARY = ctypes.CDLL("libzstd.so.1")
LIBRARY.ZSTD_createCCtx.restype = c_void_p
LIBRARY.ZSTD_CCtx_setParameter.argtypes = [c_void_p, c_int, c_int]
LIBRARY.ZSTD_compress2.argtypes = [c_void_p, c_char_p, c_size_t, c_char_p, c_size_t]
LIBRARY.ZSTD_decompress.argtypes = [c_char_p, c_size_t, c_char_p, c_size_t]
LARGEST_RECORD = 4 << 20
CONTEXT = LIBRARY.ZSTD_createCCtx()
# The level, window, hash table and checksum of crates/storage/src/codec.rs.
for parameter, value in ((100, 1), (101, 15), (102, 12), (201, 1)):
    LIBRARY.ZSTD_CCtx_setParameter(CONTEXT, parameter, value)


def compress(text: str) -> bytes:
    """For one thread at a time."""
    data = text.encode()
    packed = ctypes.create_string_buffer(len(data) + 1024)
    size = LIBRARY.ZSTD_compress2(CONTEXT, packed, len(packed), data, len(data))
    assert size > 0
    return packed.raw[:size]


def decompress(packed: bytes) -> str:
    data = ctypes.create_string_buffer(LARGEST_RECORD)
    size = LIBRARY.ZSTD_decompress(data, len(data), packed, len(packed))
    assert size > 0
    return data.raw[:size].decode()
