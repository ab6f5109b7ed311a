"""Any model of timm's that is not a plain ViT, such as a ConvNet. It is run by timm's own code."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from evergrow.encoders.checkpoint_files import CONFIG_FILE, WEIGHTS_FILE
from evergrow.encoders.checkpoint_formats import TimmConfig
from evergrow.encoders.pretrained import Pretrained
from evergrow.errors import BackboneError, SettingsError, as_option, is_out_of_memory, one_line
from evergrow.research.backbones.base import Backbone

USUAL_STRIDE = 32
"""Most ConvNets shrink an image by this factor."""

ParameterKey = tuple[str, str]
"""The name of a layer in the network, and the name of a parameter in that layer."""


class TimmModel(Backbone):
    """The embedding is the input of the model's classifier. BatchNorm layers keep their pretrained statistics.

    Its normalisation layers differ in shape, so `norms` is all their parameters in one flat vector.
    """

    def __init__(
        self, pretrained: Pretrained, image_size: int, device: torch.device, dtype: torch.dtype, portable: bool = False
    ) -> None:
        super().__init__(pretrained.pretraining, device, dtype)
        name = pretrained.pretraining.name
        folder = pretrained.files.path(WEIGHTS_FILE).parent
        config = TimmConfig.model_validate(pretrained.files.read_json(CONFIG_FILE)).pretrained_cfg
        trained_size = config.input_size[-1]
        size_remedy = f"Use the size that it was trained at, {as_option('image_size', trained_size)}."

        if config.fixed_input_size and image_size != trained_size:
            with _explaining_errors(name, size_remedy):
                self._network = _create_network(folder, img_size=image_size)
        else:
            with _explaining_errors(name):
                self._network = _create_network(folder)
        with _explaining_errors(name, size_remedy), torch.no_grad(), torch.autocast("cpu", enabled=False):
            _, self.width = self._network(torch.zeros(1, 3, image_size, image_size)).shape
        self.size_step = image_size if config.fixed_input_size else USUAL_STRIDE
        self.activations = 3 * image_size**2

        norms = _norm_parameters(self._network)
        self._norm_shapes = {key: parameter.shape for key, parameter in norms.items()}
        flat_norms = [parameter.flatten() for parameter in norms.values()]
        self.norms = torch.cat(flat_norms or [torch.empty(0)]).to(device)

        # The weights are cast once here. Autocast would cast them on every call.
        memory_format = torch.contiguous_format if portable else torch.channels_last
        for layer in self._network.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(dtype).to(memory_format=memory_format)
            elif isinstance(layer, nn.Linear):
                layer.to(dtype)
        self._network.to(device)

    def features(self, pixels: Tensor, norms: Tensor | None = None) -> Tensor:
        network = self._network
        if norms is not None:
            network = _with_parameters(network, self._unflatten(norms))
        if self.dtype == torch.float32:
            return network(pixels)
        with torch.autocast(self.device.type, self.dtype):
            return network(pixels).float()

    def _unflatten(self, norms: Tensor) -> dict[ParameterKey, Tensor]:
        shapes = self._norm_shapes
        if not shapes:
            return {}
        parts = norms.split([shape.numel() for shape in shapes.values()])
        return {key: part.view(shapes[key]) for key, part in zip(shapes, parts, strict=True)}


def _create_network(folder: Path, **arguments: Any) -> nn.Module:
    import timm  # it is slow to import, and the other backbones do not need it

    with torch.random.fork_rng(devices=[]):  # timm draws random weights before it loads the real ones
        network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **arguments)
    return network.eval().requires_grad_(False)


def _norm_parameters(network: nn.Module) -> dict[ParameterKey, Tensor]:
    parameters: dict[ParameterKey, Tensor] = {}
    for layer_name, layer in network.named_modules():
        if "norm" in type(layer).__name__.lower():
            for parameter_name, parameter in layer.named_parameters(recurse=False):
                parameters[layer_name, parameter_name] = parameter
    return parameters


def _with_parameters(module: nn.Module, values: Mapping[ParameterKey, Tensor], name: str = "") -> nn.Module:
    """Return a shallow copy of a module in which these parameters are replaced.

    `torch.func.functional_call` would swap them in place, which is unsafe while other threads use the module.
    """
    twin: Any = copy.copy(module)
    twin._parameters = {key: values.get((name, key), parameter) for key, parameter in module._parameters.items()}
    twin._modules = dict(module._modules)
    for key, child in module._modules.items():
        if child is not None:
            twin._modules[key] = _with_parameters(child, values, f"{name}.{key}" if name else key)
    return twin


@contextmanager
def _explaining_errors(name: str, size_remedy: str | None = None) -> Iterator[None]:
    """Convert timm's errors, which are of many types. Pass `size_remedy` if the image size is the likely cause."""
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
