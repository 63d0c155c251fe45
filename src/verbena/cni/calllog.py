"""A call's own log, as the config's logLevel and logFile ask."""

import contextlib
import os
import time

from verbena.linux.host import Host
from verbena.networks.keys import Keys

_LEVELS = ("panic", "error", "warning", "info", "debug")
# The agent is root, and whoever may write a network definition is not.
_LOG_FOLDER = "/var/log"


class CallLog:
    def __init__(self) -> None:
        self._lines: list[tuple[str, str]] = []

    def add(self, level: str, message: str) -> None:
        self._lines.append((level, message))

    def flush(self, host: Host, config: Keys) -> bytes:
        """Append to logFile; without one, return what is for the plugin's standard error."""
        level, file = str(config.get("logLevel")).lower(), config.get("logFile")
        shown = _LEVELS[: _LEVELS.index(level if level in _LEVELS else "info") + 1]
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        text = "".join(
            f"{now} {level} {message!r}\n" for level, message in self._lines if level in shown
        )
        if file and text:
            with contextlib.suppress(OSError, ValueError):
                path = host.path(str(file))
                if path.is_relative_to(host.path(_LOG_FOLDER)):
                    flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
                    with open(os.open(path, flags, 0o600), "w", encoding="utf-8") as stream:
                        stream.write(text)
                    return b""
            text += f"{now} warning 'logFile must be a writable file under {_LOG_FOLDER}'\n"
        return text.encode()
