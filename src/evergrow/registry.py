"""The names under which the core finds code that it does not import.

The core works without PyTorch, so it never imports `evergrow.research`. It looks a name up here, and the module is
imported only then. To add a method, a guidance or a head to evergrow, add a line to its table.
"""

from pkgutil import resolve_name
from typing import Any

METHODS = {
    "none": "evergrow.recipes.core_methods:Frozen",
    "norms": "evergrow.recipes.core_methods:Norms",
    "convprompt": "evergrow.research.methods.convprompt:ConvPrompt",
    "l2p": "evergrow.research.methods.l2p:L2P",
    "dualprompt": "evergrow.research.methods.dualprompt:DualPrompt",
    "coda": "evergrow.research.methods.coda:Coda",
    "ranpac": "evergrow.research.methods.ranpac:RanPAC",
    "ease": "evergrow.research.methods.ease:Ease",
    "inflora": "evergrow.research.methods.inflora:InfLoRA",
}

GUIDANCE = {
    "none": "evergrow.recipes.components:Guidance",
    "lgcl": "evergrow.research.methods.lgcl:LGCL",
}

HEADS = {
    "language": "evergrow.heads.language:LanguageHead",
    "ridge": "evergrow.heads.ridge:RidgeHead",
    "prototype": "evergrow.heads.prototype:PrototypeHead",
    "projected": "evergrow.heads.projected:ProjectedHead",
    "linear": "evergrow.research.heads.linear:LinearHead",
    "aligned": "evergrow.research.heads.aligned:AlignedHead",
    "subspaces": "evergrow.research.heads.subspaces:SubspacesHead",
}

# Other code that the core loads only when it is needed.
SERVICES = {
    "trained model": "evergrow.research.models:TrainedModel",  # for the papers' methods and PyTorch heads
    "tuned model": "evergrow.research.models:TunedModel",  # for the method that trains only the norms
    "pytorch backbone": "evergrow.research.training.embeddings:EmbeddingExtractor",
    "pytorch device": "evergrow.research.training.hardware:pytorch_device",
    "pytorch precision": "evergrow.research.training.hardware:pytorch_precision",
    "server": "evergrow.server.app",  # the server is built on Classifier, and Classifier.serve starts it
}


def load_service(name: str) -> Any:
    """Import and return one of `SERVICES`."""
    return resolve_name(SERVICES[name])


def needs_pytorch(target: str) -> bool:
    """Return whether an entry of `METHODS`, `GUIDANCE` or `HEADS` needs the extra `train`."""
    return target.startswith("evergrow.research.")
