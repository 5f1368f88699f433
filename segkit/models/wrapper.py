"""Any torch module, with the interface that training and prediction expect of a Segmenter."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from segkit.core.errors import InputError

MULTIPLES = (1, 32, 14, 128)
"""What an image's sides may have to be a multiple of: nothing, a U-Net's stride, a ViT's patch, a deep pyramid's."""
PROBE_SIZE = (67, 93)
MAIN_OUTPUT_NAMES = ("main", "out", "logits")
"""segkit's, torchvision's, and that of Hugging Face's transformers."""


class OwnModel(nn.Module):
    """Its state dict is the module's own, so a run's weights load straight into that."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.bands, self.multiple, outputs = _probe(module)
        self.is_sigmoid = outputs == 1
        self.classes = max(outputs, 2)

    def forward(self, images: Tensor) -> Tensor:
        return F.interpolate(self.outputs(images)["main"], images.shape[2:], mode="bilinear")

    def outputs(self, images: Tensor) -> dict[str, Tensor]:
        height, width = images.shape[2:]
        tall, wide = (_rounded_up(side, self.multiple) for side in (height, width))
        padded = F.pad(images.contiguous(), (0, wide - width, 0, tall - height), mode="replicate")
        outputs = {}
        for name, logits in _named_logits(self.module(padded)).items():
            if self.multiple > 1:  # the padding can be cut off only at full size
                logits = F.interpolate(logits, (tall, wide), mode="bilinear")[:, :, :height, :width]
            if self.is_sigmoid:  # softmax([0, z]) is [1 - sigmoid(z), sigmoid(z)]
                logits = torch.cat([torch.zeros_like(logits), logits], 1)
            outputs[name] = logits
        return outputs

    def attends(self, images: Tensor, y: int, x: int, size: tuple[int, int]) -> dict[str, Tensor]:
        return {}

    def classifiers(self) -> dict[str, nn.Conv2d]:
        return {}

    def pretrained_parameters(self) -> set[nn.Parameter]:
        """Those that learn at the plain `train.lr`: the encoder's, or all if none is to be seen."""
        parts = dict(self.module.named_children())
        return set(parts.get("encoder", parts.get("backbone", self.module)).parameters())

    def state_dict(self, *arguments: Any, **options: Any) -> Any:
        """torch's own method, here and below: a library's may take other arguments, or rename tensors as it loads."""
        return nn.Module.state_dict(self.module, *arguments, **options)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        return nn.Module.load_state_dict(self.module, state_dict, strict, assign)


def _rounded_up(side: int, multiple: int) -> int:
    return (side + multiple - 1) // multiple * multiple


def _named_logits(result: Any) -> dict[str, Tensor]:
    """The "main" output, and torchvision's "aux". Of a tuple, the first item counts."""
    found: dict[str, Any]
    if isinstance(result, Mapping):
        main = next((result[name] for name in MAIN_OUTPUT_NAMES if name in result), None)
        found = {"main": main, "aux": result["aux"]} if "aux" in result else {"main": main}
    else:
        found = {"main": result[0] if isinstance(result, tuple | list) else result}
    for logits in found.values():
        if not (isinstance(logits, Tensor) and logits.ndim == 4):
            described = f"a tensor of shape {list(logits.shape)}" if isinstance(logits, Tensor) else f"{result!r:.80}"
            raise InputError(
                f"The model returns {described}. Let it return logits [B,K,H,W], alone or in a dict under 'out'."
            )
    return found


@torch.inference_mode(False)
@torch.enable_grad()
def _probe(module: nn.Module) -> tuple[int, int, int]:
    """The module's number of bands, the multiple that it needs sides to be, and its number of outputs.

    It is left as it was.
    """
    modes = {layer: layer.training for layer in module.modules()}
    device = next(module.parameters(), torch.empty(0)).device
    failures: list[object] = []
    try:
        module.eval()
        for bands, multiple in product(_likely_bands(module), MULTIPLES):
            height, width = (_rounded_up(side, multiple) for side in PROBE_SIZE)
            try:
                image = torch.zeros(1, bands, height, width, device=device, requires_grad=True)
                logits = _named_logits(module(image.clone()))["main"]
            except (RuntimeError, ValueError, AssertionError, TypeError) as error:
                failures.append(error)
                continue
            _refuse_probabilities(logits)
            is_coarse = logits.shape[2] <= (height + 1) // 2
            if is_coarse or logits.shape[2:] == (height, width):
                return bands, multiple, logits.shape[1]
            failures.append(f"its result for {height}x{width} is {logits.shape[2]}x{logits.shape[3]}")
    finally:
        for layer, was_training in modes.items():
            layer.training = was_training
    raise InputError(
        f"{type(module).__name__} fails on an image ({failures[1]}). It must take float32 [B,bands,H,W], at any size "
        "whose sides are multiples of 32, and return logits that cover the whole image."
    )


def _likely_bands(module: nn.Module) -> list[int]:
    """RGB, or the inputs of the first convolution. The narrowest, in case the layers were made in another order."""
    inputs = [layer.in_channels for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    return list(dict.fromkeys([3, *inputs[:1], min(inputs, default=3)]))


def _refuse_probabilities(output: Tensor) -> None:
    """Taken for logits they would train badly, and one sigmoid would always vote for its class."""
    last_operation = output.grad_fn.name() if output.grad_fn else ""
    if last_operation.startswith(("Softmax", "Sigmoid")):
        raise InputError("The model ends in a softmax or a sigmoid. Remove that, so that it returns logits.")
