"""The one reader for users' YAML and JSON. Values keep their text, file and line."""

from verbena.documents.limits import Limits
from verbena.documents.nodes import Mapping, Node, Scalar, Sequence
from verbena.documents.reader import Reader

__all__ = ["Limits", "Mapping", "Node", "Reader", "Scalar", "Sequence"]
