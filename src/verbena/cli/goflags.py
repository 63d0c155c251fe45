"""The old plugins' command lines, which follow Go's flag package, as click's."""

from collections.abc import Container, Iterator

# glog's. Verbena logs to standard error, so they have nothing to configure.
_IGNORED_SWITCHES = {"logtostderr", "alsologtostderr"}
_IGNORED_VALUES = {
    "log-dir",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_link",
    "logbuflevel",
    "stderrthreshold",
    "vmodule",
}
_FALSE = {"0", "f", "false"}


def translate(arguments: list[str], switches: Container[str], valued: Container[str]) -> list[str]:
    """`switches` and `valued` are the command's own long options, without their dashes."""
    return list(_translate(arguments[::-1], switches, valued))


def _translate(
    pending: list[str], switches: Container[str], valued: Container[str]
) -> Iterator[str]:
    while pending:
        argument = pending.pop()
        name, equals, value = argument.removeprefix("-").removeprefix("-").partition("=")
        if not argument.startswith("-"):
            yield argument
        elif name == "v":
            # glog's verbosity with a number; without one, the shared plugin's version.
            if not equals and pending and pending[-1].isdigit():
                value = pending.pop()
            yield f"--log-level={value}" if value else "--version"
        elif name in switches:
            if value.lower() not in _FALSE:
                yield f"--{name}"
        elif name in valued:
            yield f"--{name}{equals}{value}"
            if not equals and pending:
                yield pending.pop()
        elif name in _IGNORED_VALUES:
            if not equals and pending:
                pending.pop()
        elif name not in _IGNORED_SWITCHES:
            yield argument
