"""The counters that are read from sysfs, and totals that only ever grow."""

import time
from collections.abc import Iterable, Iterator, Set
from functools import cache
from typing import NamedTuple

from verbena.linux.sysfs import Folder
from verbena.ports.folders import Folders

_MUTED_SECONDS = 3600.0
_LISTED_SECONDS = 600.0


class Counter(NamedTuple):
    folder: str
    file: str
    metric: str  # Between verbena_port_ and _total
    bits: int = 64
    scale: int = 1
    physical: bool = False  # It is the cable's, so a VF would only repeat its PF's.

    @property
    def is_netdevs(self) -> bool:
        return self.folder in ("statistics", ".")

    def is_saturated(self, value: int) -> bool:
        """Those of `counters/` stop at all ones. Without extended counters, none has over 32."""
        return self.folder == "counters" and value == 2 ** min(self.bits, 32) - 1


# Where two have the same metric, the second is soft RoCE's name for it.
COUNTERS = (
    Counter("counters", "port_xmit_data", "transmitted_bytes", scale=4),
    Counter("counters", "port_rcv_data", "received_bytes", scale=4),
    Counter("counters", "port_xmit_packets", "transmitted_packets"),
    Counter("hw_counters", "sent_pkts", "transmitted_packets"),
    Counter("counters", "port_rcv_packets", "received_packets"),
    Counter("hw_counters", "rcvd_pkts", "received_packets"),
    Counter("counters", "port_xmit_wait", "transmit_wait", 32, physical=True),
    Counter("counters", "port_xmit_discards", "transmit_discards", 16, physical=True),
    Counter("counters", "port_rcv_errors", "receive_errors", 16, physical=True),
    Counter("counters", "symbol_error", "symbol_errors", 16, physical=True),
    Counter("counters", "link_downed", "link_downs", 8, physical=True),
    Counter("counters", "link_error_recovery", "link_error_recoveries", 8, physical=True),
    Counter("counters", "local_link_integrity_errors", "link_integrity_errors", 4, physical=True),
    Counter("counters", "excessive_buffer_overrun_errors", "buffer_overruns", 4, physical=True),
    Counter("hw_counters", "rx_icrc_encapsulated", "icrc_errors", physical=True),
    Counter("hw_counters", "out_of_buffer", "out_of_buffer", 32),
    Counter("hw_counters", "out_of_sequence", "out_of_sequence", 32),
    Counter("hw_counters", "out_of_seq_request", "out_of_sequence"),
    Counter("hw_counters", "packet_seq_err", "sequence_naks", 32),
    Counter("hw_counters", "rcvd_seq_err", "sequence_naks"),
    Counter("hw_counters", "rnr_nak_retry_err", "rnr_naks", 32),
    Counter("hw_counters", "rcvd_rnr_err", "rnr_naks"),
    Counter("hw_counters", "local_ack_timeout_err", "ack_timeouts", 32),
    Counter("hw_counters", "roce_adp_retrans", "retransmissions", 32),
    Counter("hw_counters", "completer_retry_err", "retransmissions"),
    Counter("hw_counters", "req_transport_retries_exceeded", "retries_exceeded", 32),
    Counter("hw_counters", "retry_exceeded_err", "retries_exceeded"),
    Counter("hw_counters", "req_cqe_error", "requester_errors", 32),
    Counter("hw_counters", "resp_cqe_error", "responder_errors", 32),
    Counter("hw_counters", "np_ecn_marked_roce_packets", "ecn_marked_packets", physical=True),
    Counter("hw_counters", "np_cnp_sent", "cnps_sent", physical=True),
    Counter("hw_counters", "rp_cnp_handled", "cnps_handled", physical=True),
    Counter("hw_counters", "rp_cnp_ignored", "cnps_ignored", physical=True),
    Counter("statistics", "tx_bytes", "netdev_transmitted_bytes"),
    Counter("statistics", "rx_bytes", "netdev_received_bytes"),
    Counter("statistics", "tx_packets", "netdev_transmitted_packets"),
    Counter("statistics", "rx_packets", "netdev_received_packets"),
    Counter(".", "carrier_down_count", "carrier_downs", physical=True),
)
_FILES = frozenset(counter.file for counter in COUNTERS)


class Sample(NamedTuple):
    port: int
    counter: Counter
    value: int | None  # None if the file is there and cannot be read


class CounterReader:
    """A file that fails is left alone for an hour: some firmware logs an error at each read."""

    def __init__(self) -> None:
        self._muted: dict[str, float] = {}  # Until when, by path
        self._listed: dict[str, Set[str]] = {}  # By path
        self._listed_at = time.monotonic()

    def read(self, folders: Folders, counters: Iterable[Counter]) -> Iterator[Sample]:
        """Those that the device has. An interface's counters go with the first port."""
        of_netdev = {min(folders.ports, default=1): folders.netdev} if folders.netdev else {}
        for name, group in _by_folder(tuple(counters)).items():
            for port, above in (of_netdev if group[0].is_netdevs else folders.ports).items():
                folder = above.child(name)
                present = self._files(folder)
                for counter in group:
                    if counter.file in present:
                        yield Sample(port, counter, self._value(folder, counter.file))

    def _files(self, folder: Folder) -> Set[str]:
        """A listing costs as much as several reads, and a driver seldom changes its counters."""
        if time.monotonic() > self._listed_at + _LISTED_SECONDS:
            self._listed, self._listed_at = {}, time.monotonic()
        files = self._listed.get(folder.path) or _FILES.intersection(folder.names())
        self._listed[folder.path] = files
        return files

    def _value(self, folder: Folder, file: str) -> int | None:
        path = f"{folder.path}/{file}"
        if self._muted.get(path, 0) > time.monotonic():
            return None
        value = folder.read(file, "counter", _number)
        if value is None:
            self._listed.pop(folder.path, None)
            if file in folder.names():  # Otherwise the device has just left.
                self._muted[path] = time.monotonic() + _MUTED_SECONDS
        return value


@cache
def _by_folder(counters: tuple[Counter, ...]) -> dict[str, list[Counter]]:
    found: dict[str, list[Counter]] = {}
    for counter in counters:
        found.setdefault(counter.folder, []).append(counter)
    return found


def _number(text: str) -> int:
    if not 0 <= (value := int(text)) < 2**64:
        raise ValueError(text)
    return value


def increase(counter: Counter, before: int, now: int) -> int:
    """A decrease is a reset, unless a 32-bit counter that wraps was in its upper half."""
    if now >= before:
        return now - before
    wraps = counter.folder == "hw_counters" and counter.bits == 32
    return now + 2**32 - before if wraps and 2**31 <= before < 2**32 else now


class Totals:
    """Of one device. Each starts at the counter's own value, and grows through wraps and resets."""

    def __init__(self) -> None:
        self._last: dict[tuple[int, Counter], tuple[int, int]] = {}  # The value, and its total

    def add(self, port: int, counter: Counter, value: int) -> int:
        before, total = self._last.get((port, counter), (0, 0))
        total += increase(counter, before, value)
        self._last[port, counter] = value, total
        return total * counter.scale
