"""The convolutions that read the image, made to take another number of bands than they learnt."""

import torch
from torch import Tensor, nn

from segkit.core.errors import InputError


def find_stems(network: nn.Module) -> list[nn.Conv2d]:
    """In a network for RGB. A gate may also squeeze to three channels, but does so with a 1x1 kernel."""
    convolutions = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d))
    return [layer for layer in convolutions if layer.weight.shape[1] == layer.in_channels == 3 and _is_spatial(layer)]


def adapt_stems(network: nn.Module, bands: int, name: str) -> None:
    """In place. `name` is the encoder's."""
    stems = find_stems(network)
    if not stems:
        raise InputError(f"model.encoder: '{name}' takes only 3 bands. Choose another, or three with data.bands.")
    for stem in stems:
        stem.in_channels = bands
        stem.weight = nn.Parameter(kernels_for(stem.weight.detach(), bands))


def kernels_for(weight: Tensor, bands: int) -> Tensor:
    """A stem's weight [out,learnt,h,w] for `bands` inputs, with the same response where all bands are equal.

    The learnt kernels are dealt out to the bands in turn. Bands that get the same kernel share it equally, and a band
    that gets several takes their sum.
    """
    learnt = weight.shape[1]
    period = min(learnt, bands)
    is_dealt = torch.arange(learnt)[:, None] % period == torch.arange(bands) % period
    shares = is_dealt / is_dealt.sum(1, keepdim=True)
    return torch.einsum("olhw,lb->obhw", weight, shares.to(weight)).contiguous()


def _is_spatial(convolution: nn.Conv2d) -> bool:
    return convolution.kernel_size != (1, 1)
