"""A device that computes on the CPU, and refuses what a GPU would: mixed devices, a CPU generator, and float64.

Importing this takes PyTorch's `privateuseone` backend for good, so only a process of its own may.
"""

import torch
from torch.utils import _pytree, backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing

aten = torch.ops.aten
NAME = "standin"


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend(NAME, Backend())
torch.autograd.set_multithreading_enabled(False)
DEVICE = torch.device(NAME, 0)

INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
"""Their second argument, the indices, may be on the CPU."""


class RefusedError(Exception):
    """No RuntimeError, so that nothing takes it for another fault."""


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise RefusedError("The device has no float64.")
        self = cls._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=DEVICE
        )
        self.values = values
        return self

    def __repr__(self):
        return f"OnDevice({self.values})"

    def tolist(self):
        return self.values.tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), named=None):
        return return_and_correct_aliasing(operator, arguments, named or {}, compute(operator, arguments, named or {}))


def compute(operator, arguments, named):
    checked = (arguments[0], arguments[2:]) if operator.overloadpacket in INDEXING else arguments
    for given in _pytree.tree_leaves((checked, named)):
        if isinstance(given, torch.Generator):
            raise RefusedError(f"{operator} got a CPU generator.")
        # As on a GPU, a CPU tensor without dimensions counts as a number.
        if isinstance(given, torch.Tensor) and given.is_cpu and given.dim() and operator is not aten.copy_.default:
            raise RefusedError(f"{operator} got tensors on two devices.")
    leaves = torch.device(named.get("device") or DEVICE).type == "cpu"
    named = named | ({"device": "cpu"} if "device" in named else {})
    arguments, named = _pytree.tree_map_only(OnDevice, lambda tensor: tensor.values, (arguments, named))
    results = operator(*arguments, **named)
    return results if leaves else _pytree.tree_map_only(torch.Tensor, OnDevice, results)


def made_here(operator):
    return lambda *arguments, **named: compute(operator, arguments, named)


library = torch.library.Library("aten", "IMPL")
for factory in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step):
    library.impl(factory, made_here(factory), "PrivateUse1")
# torch.tensor() copies to the device with subclasses switched off.
library.impl(
    aten._copy_from.default, lambda source, target, _=False: (target.values.copy_(source), target)[1], "PrivateUse1"
)
