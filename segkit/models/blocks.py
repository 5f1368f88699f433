"""The names that `model.head` takes, and the blocks behind them: segkit's own, and those that a user registers."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from torch import nn

from segkit.attention import CBAM, CrissCross, NonLocal, SqueezeExcite, StackedSCA
from segkit.config import ModelConfig
from segkit.core.errors import InputError, suggest

BlockFactory = Callable[[int], nn.Module]
"""From a number of channels C to a new module that maps [B,C,H,W] to the same shape."""


def non_local_factory(config: ModelConfig) -> BlockFactory:
    return partial(
        NonLocal,
        mode=config.nonlocal_mode,
        subsample=config.nonlocal_subsample,
        scale=config.nonlocal_scale,
        reduction=config.nonlocal_reduction,
    )


BUILT_IN_BLOCKS: dict[str, Callable[[ModelConfig], BlockFactory]] = {
    "fcn": lambda config: nn.Identity,
    "ccnet": lambda config: partial(CrissCross, recurrence=config.recurrence),
    "nonlocal": non_local_factory,
    "se": lambda config: SqueezeExcite,
    "cbam": lambda config: CBAM,
    "sca": lambda config: partial(StackedSCA, layers=config.sca_layers, variant=config.sca_variant),
}
HEADS = (*BUILT_IN_BLOCKS, "danet")
"""segkit's own heads. All but DANet's are the FCN head with one of the blocks above."""

SMP_DECODERS = (
    *("unet", "unetplusplus", "manet", "linknet", "fpn", "pspnet"),
    *("pan", "upernet", "segformer", "deeplabv3", "deeplabv3plus"),
)
"""Those of segmentation-models-pytorch, which takes a second to import. Its DPT is left out: it needs a transformer."""

_registered: dict[str, BlockFactory] = {}


def register_block(name: str, factory: BlockFactory) -> None:
    """Make `model.head=name` build the FCN head with a block of your own between its two convolutions.

    `factory(channels)` returns a new `nn.Module` that maps [B,C,H,W] to the same shape; a class will do. Case does not
    matter in `name`, and registering it again replaces the block. A stored model holds only the name, so register the
    block in every program that loads the model, or give the command `--plugin FILE.py`.

    If the block has a method `attends(x, row, column)`, `segkit attention` shows what it returns for that position of
    x [1,C,H,W]: a dict from titles to weights over positions, [H,W], or over channels, [C].
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_.+-]*", name):
        raise InputError(
            f"register_block: {name!r} cannot be typed as model.head. Give a name that starts with a letter, "
            "and has only letters, digits and _ . + -"
        )
    name = name.lower()
    # A stored model names its head, so a name with two meanings would load as one or the other.
    if name in HEADS or smp_decoder(name):
        raise InputError(f"register_block: '{name}' is a built-in head. Choose another name, such as 'my_{name}'.")
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(
            f"register_block: '{name}' needs something that makes a block from a number of channels, not an instance "
            f"of {type(factory).__name__}. Give the class itself, or `lambda channels: MyBlock(channels, ...)`."
        )
    _registered[name] = factory


def smp_decoder(head: str) -> str | None:
    """smp's name for a head, which may be typed as `u-net++` or `deeplabv3+`. None if it is not one of smp's."""
    name = head.replace("+", "plus").replace("-", "").replace("_", "")
    return name if name in SMP_DECODERS else None


def is_registered(head: str) -> bool:
    return head in _registered


def has_block(head: str) -> bool:
    """Whether `head` is the FCN head with a block."""
    return head in BUILT_IN_BLOCKS or head in _registered


def check_head(head: str) -> None:
    if head not in HEADS and head not in _registered and not smp_decoder(head):
        raise InputError(
            f"model.head cannot be '{head}'. {suggest(head, [*HEADS, *_registered, *SMP_DECODERS])} "
            f"A block of your own must be registered first: call segkit.register_block('{head}', ...) in your script, "
            "or in a file that you give to the command as --plugin FILE.py."
        )


def block_factory(config: ModelConfig) -> BlockFactory:
    """What makes the block that `config.head` names."""
    if config.head in BUILT_IN_BLOCKS:
        return BUILT_IN_BLOCKS[config.head](config)
    return partial(_build_registered, config.head)


def _build_registered(name: str, channels: int) -> nn.Module:
    factory = _registered[name]
    try:
        with suppress(ValueError):  # some callables that are written in C have no signature
            inspect.signature(factory).bind(channels)
    except TypeError as error:
        raise InputError(
            f"model.head={name}: its factory must take the number of channels and nothing else ({error}). "
            "Register `lambda channels: MyBlock(channels, ...)`."
        ) from None
    block = factory(channels)
    if not isinstance(block, nn.Module):
        raise InputError(
            f"model.head={name}: its factory returned {type(block).__name__}, not a torch.nn.Module. "
            "Register a class, or a function that returns a new module."
        )
    return block
