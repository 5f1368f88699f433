"""Results that cost little to make again are dropped after the forward pass, and remade for the backward pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

Saved = Callable[[], Tensor]


class _Recipe(NamedTuple):
    make: Saved
    version: int
    """Of the tensor that it makes. A change in place outdates the recipe."""


_recipes: ContextVar[WeakKeyDictionary[torch.UntypedStorage, _Recipe] | None] = ContextVar("recipes", default=None)


@contextmanager
def recomputing() -> Iterator[None]:
    """Around a forward pass: autograd saves a result's recipe, where it has one, in its place."""
    token = _recipes.set(WeakKeyDictionary())
    try:
        with torch.autograd.graph.saved_tensors_hooks(_save, lambda saved: saved()):
            yield
    finally:
        _recipes.reset(token)


def recomputable(compute: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`compute(*inputs)`, for the `forward` of an autograd Function. It is remade once, however many saved it."""
    result, recipes = compute(*inputs), _recipes.get()
    if recipes is not None:
        sources = [_save(tensor) for tensor in inputs]
        make = cache(lambda: compute(*(source() for source in sources)))
        recipes[result.untyped_storage()] = _Recipe(make, result._version)
    return result


def _save(tensor: Tensor) -> Saved:
    recipe = recipes.get(tensor.untyped_storage()) if (recipes := _recipes.get()) else None
    if recipe and recipe.version == tensor._version:
        view = tensor.shape, tensor.stride(), tensor.storage_offset()
        return lambda: recipe.make().as_strided(*view)
    kept = tensor.detach()  # a result that held its own node would never be freed
    return lambda: kept
