"""The C library's allocator."""

import ctypes

_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """glibc would give each thread a heap of its own, and keep what is freed in each.

    Python's threads take turns anyway. Call it before the first one starts.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none.
        mallopt(_M_ARENA_MAX, 1)
