"""How a command's process ends while one of its threads is still at work."""

import subprocess
import sys

# A C library's cleanup at exit, such as OpenSSL's, is what crashes a thread that uses it.
PROGRAM = """
import atexit, ctypes, threading, click
from verbena import threads
from verbena.cli.common import run

@click.command()
def command():
    libc = ctypes.CDLL(None)
    getattr(libc, "__cxa_atexit")(libc.abort, None, None)
    atexit.register(print, "stopped")
    threads.start(threading.Event().wait)
    return 1

run(command)
"""


def test_its_own_handlers_run_and_no_librarys_cleanup_does():
    ended = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (1, "stopped\n", "")
