import platform
import subprocess
import sys

import pytest

# Each thread keeps its arena while it lives, and malloc_stats lists them all.
PROGRAM = """
import ctypes, sys, threading
from verbena.linux import malloc
if sys.argv[1] == "one":
    malloc.use_one_arena()
together = threading.Barrier(4)
threads = [threading.Thread(target=lambda: (bytes(9999), together.wait())) for _ in range(4)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
ctypes.CDLL(None).malloc_stats()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc has arenas")
def test_threads_share_one_arena():
    def arenas(choice):
        command = [sys.executable, "-c", PROGRAM, choice]
        ended = subprocess.run(command, capture_output=True, text=True, check=True, env={})
        return ended.stderr.count("Arena ")

    assert arenas("one") == 1 < arenas("usual")
