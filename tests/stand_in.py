"""A stand-in for a GPU. It computes on the CPU, but refuses mixed devices, CPU generators and float64 as a GPU would.

Importing this module takes over PyTorch's `privateuseone` backend permanently, so import it only in a separate process.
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
"""The operators whose second argument, the indices, may be on the CPU."""


class RefusedError(Exception):
    """This is not a RuntimeError, so that no handler for PyTorch's own errors catches it."""


class OnDevice(torch.Tensor):
    """A tensor that claims to be on the stand-in device. Its real values are in the CPU tensor `values`."""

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
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        return return_and_correct_aliasing(operator, args, kwargs, compute(operator, args, kwargs))


def compute(operator, args, kwargs):
    """Check an operator's arguments as a GPU would, and then run it on the CPU."""
    checked = (args[0], args[2:]) if operator.overloadpacket in INDEXING else args
    for value in _pytree.tree_leaves((checked, kwargs)):
        if isinstance(value, torch.Generator):
            raise RefusedError(f"{operator} got a CPU generator.")
        # As on a GPU, a CPU tensor without dimensions counts as a number.
        if isinstance(value, torch.Tensor) and value.is_cpu and value.dim() and operator is not aten.copy_.default:
            raise RefusedError(f"{operator} got tensors on two devices.")
    moves_to_cpu = torch.device(kwargs.get("device") or DEVICE).type == "cpu"
    if "device" in kwargs:
        kwargs = kwargs | {"device": "cpu"}
    args, kwargs = _pytree.tree_map_only(OnDevice, lambda tensor: tensor.values, (args, kwargs))
    results = operator(*args, **kwargs)
    return results if moves_to_cpu else _pytree.tree_map_only(torch.Tensor, OnDevice, results)


def factory_on_device(operator):
    return lambda *args, **kwargs: compute(operator, args, kwargs)


def copy_to_device(source, target, non_blocking=False):
    target.values.copy_(source)
    return target


library = torch.library.Library("aten", "IMPL")
for factory in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step):
    library.impl(factory, factory_on_device(factory), "PrivateUse1")
# torch.tensor() copies to the device with subclasses switched off.
library.impl(aten._copy_from.default, copy_to_device, "PrivateUse1")
