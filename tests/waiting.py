import time


def until(check, what="the condition", timeout=20):
    """Poll `check` until it gives a true value, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value
