"""Looking into a model, to tell which of its layers can be replaced or skipped without anyone noticing."""

from collections.abc import Iterator

from torch import nn
from torch.nn.modules import module as torch_module

# torch has no public way to ask for hooks. Its own `Module.__call__` reads these.
HOOK_TABLES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def is_customised(layer: nn.Module) -> bool:
    """Whether the layer does more than its class says: it has hooks, as pruning adds, or was patched."""
    is_patched = "forward" in vars(layer)
    is_hooked = any(getattr(layer, table) for table in (*HOOK_TABLES, "_load_state_dict_pre_hooks"))
    return is_patched or is_hooked


def has_global_hooks() -> bool:
    """Those that torch calls for every module, as its FLOP counter and profilers register."""
    return any(getattr(torch_module, f"_global{table}") for table in HOOK_TABLES)


def every_child(parent: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """`named_children`, except that a layer which is used twice appears twice."""
    for name, module in parent.named_modules(remove_duplicate=False):
        if name and "." not in name:
            yield name, module
