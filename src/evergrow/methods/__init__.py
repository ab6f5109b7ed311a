"""Ways to adapt the frozen backbone: a file and a line here for each."""

from evergrow.methods.base import Method
from evergrow.methods.coda import Coda
from evergrow.methods.convprompt import ConvPrompt
from evergrow.methods.dualprompt import DualPrompt
from evergrow.methods.ease import Ease
from evergrow.methods.inflora import InfLoRA
from evergrow.methods.l2p import L2P
from evergrow.methods.none import Frozen
from evergrow.methods.norms import Norms
from evergrow.methods.ranpac import RanPAC

METHODS: dict[str, type[Method]] = {
    "none": Frozen,
    "norms": Norms,
    "convprompt": ConvPrompt,
    "l2p": L2P,
    "dualprompt": DualPrompt,
    "coda": Coda,
    "ranpac": RanPAC,
    "ease": Ease,
    "inflora": InfLoRA,
}
