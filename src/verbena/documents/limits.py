"""How much a document may ask of the reader."""

import msgspec


class Limits(msgspec.Struct, frozen=True, kw_only=True):
    """The defaults suit configs; callers that read a cluster's objects raise them."""

    size: int = 1 << 20  # Bytes in a file. This is also the most that a ConfigMap holds.
    depth: int = 64  # Nested lists and mappings, with aliases expanded
    aliased: int = 50_000  # Values that aliases stand for, over everything one reader reads


# For a whole cluster's objects, as `kubectl get -o yaml` writes them
CLUSTER = Limits(size=512 << 20, aliased=2_000_000)
