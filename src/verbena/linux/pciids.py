"""Product names from the host's copy of the PCI ID database."""

import contextlib
from collections.abc import Set

from verbena.linux.host import Host

_PLACES = ("/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids", "/usr/share/pci.ids")


def product_names(host: Host, wanted: Set[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Names for those (vendor, device) pairs that the host knows; none without a pci.ids."""
    names = {}
    for place in _PLACES:
        with contextlib.suppress(OSError):
            with host.path(place).open(encoding="utf-8", errors="replace") as lines:
                vendor = ""
                for line in lines:
                    if line[0] not in "\t#\n":
                        vendor = line[:4]
                    elif line[0] == "\t" and (vendor, line[1:5]) in wanted:
                        names[vendor, line[1:5]] = line[5:].strip()
            break
    return names
