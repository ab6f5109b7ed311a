"""Ways to turn a feature into a class: a file and a line here for each."""

from evergrow.heads.base import Head
from evergrow.heads.linear import LinearHead
from evergrow.heads.prototype import PrototypeHead

HEADS: dict[str, type[Head]] = {
    "linear": LinearHead,
    "prototype": PrototypeHead,
}
