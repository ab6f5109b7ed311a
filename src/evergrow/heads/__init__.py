"""Ways to turn a feature into a class: a file and a line here for each."""

from evergrow.heads.aligned import AlignedHead
from evergrow.heads.base import Head
from evergrow.heads.language import LanguageHead
from evergrow.heads.linear import LinearHead
from evergrow.heads.projected import ProjectedHead
from evergrow.heads.prototype import PrototypeHead
from evergrow.heads.ridge import RidgeHead
from evergrow.heads.subspaces import SubspacesHead

HEADS: dict[str, type[Head]] = {
    "linear": LinearHead,
    "prototype": PrototypeHead,
    "ridge": RidgeHead,
    "aligned": AlignedHead,
    "language": LanguageHead,
    "projected": ProjectedHead,
    "subspaces": SubspacesHead,
}
