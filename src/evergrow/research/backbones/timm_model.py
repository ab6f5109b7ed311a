"""Any other model of timm's, ConvNets included, run by timm's own code."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from evergrow.encoders.pretrained import Pretrained
from evergrow.encoders.repository import CONFIG, WEIGHTS
from evergrow.encoders.timm_format import TimmConfig
from evergrow.errors import BackboneError, SettingsError, as_option, is_out_of_memory, one_line
from evergrow.research.backbones.base import Backbone

USUAL_STRIDE = 32


class TimmModel(Backbone):
    """A feature is what the model's classifier would read. BatchNorms keep their pretrained statistics."""

    def __init__(
        self, pretrained: Pretrained, image_size: int, device: torch.device, dtype: torch.dtype, portable: bool = False
    ) -> None:
        super().__init__(pretraining := pretrained.pretraining, device, dtype)
        folder = pretrained.repository.file(WEIGHTS).parent
        config = TimmConfig.model_validate(pretrained.repository.json(CONFIG))
        fixed, trained_size = config.pretrained_cfg.fixed_input_size, config.pretrained_cfg.input_size[-1]
        remedy = f"Use the size that it was trained at, {as_option('image_size', trained_size)}."
        with _explained(pretraining.name, remedy if fixed and image_size != trained_size else None):
            self._network = _create(folder, {"img_size": image_size} if fixed and image_size != trained_size else {})
        with _explained(pretraining.name, remedy), torch.no_grad(), torch.autocast("cpu", enabled=False):
            (_, self.width) = self._network(torch.zeros(1, 3, image_size, image_size)).shape
        self.size_step = image_size if fixed else USUAL_STRIDE
        self.activations = 3 * image_size**2

        layers = dict(self._network.named_modules())
        self._norm_shapes = {
            (name, key): parameter.shape
            for name, layer in layers.items()
            if "norm" in type(layer).__name__.lower()
            for key, parameter in layer.named_parameters(recurse=False)
        }
        own = [getattr(layers[name], key).flatten() for name, key in self._norm_shapes]
        self.norms = torch.cat([torch.empty(0), *own]).to(device)
        for layer in layers.values():
            if isinstance(layer, nn.Conv2d):
                layer.to(dtype).to(memory_format=torch.contiguous_format if portable else torch.channels_last)
            elif isinstance(layer, nn.Linear):
                layer.to(dtype)  # once, where autocast would cast it in every call
        self._network.to(device)

    def features(self, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        network = self._network
        if norms is not None:
            parts = norms.split([shape.numel() for shape in self._norm_shapes.values()]) if len(norms) else ()
            tuned = {key: part.view(shape) for (key, shape), part in zip(self._norm_shapes.items(), parts, strict=True)}
            network = _with_parameters(network, tuned)
        if self.dtype == torch.float32:
            return network(pixels)
        with torch.autocast(self.device.type, self.dtype):
            return network(pixels).float()


def _create(folder: Path, arguments: Mapping[str, Any]) -> nn.Module:
    import timm  # it is slow to import, and the other backbones do without it

    with torch.random.fork_rng(devices=[]):  # timm draws weights before it loads them
        network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **arguments)
    return network.eval().requires_grad_(False)


def _with_parameters(module: nn.Module, values: Mapping[tuple[str, str], Tensor], name: str = "") -> nn.Module:
    """Give a twin with these parameters. `functional_call` would swap them in place, under any other thread's feet."""
    twin: Any = copy.copy(module)
    twin._parameters = {key: values.get((name, key), own) for key, own in module._parameters.items()}
    twin._modules = {
        key: child if child is None else _with_parameters(child, values, f"{name}.{key}".lstrip("."))
        for key, child in module._modules.items()
    }
    return twin


@contextmanager
def _explained(name: str, size_remedy: str | None) -> Iterator[None]:
    """Turn timm's errors, which are of many kinds, into ours. `size_remedy` is given where the size is the suspect."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise
        cause = one_line(error, 200).rstrip(".") or type(error).__name__
        if size_remedy:
            raise SettingsError(
                f"The backbone {name} does not take this image size ({cause}). {size_remedy}"
            ) from error
        raise BackboneError(
            f"timm cannot build the backbone {name} ({cause}). Upgrade timm, or choose another."
        ) from error
