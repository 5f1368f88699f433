"""An accelerator named "pretend" that computes on the CPU, but is as strict as a GPU about where tensors lie.

It refuses operators that mix devices or that only a CPU has, and counts the reads for which a host would wait.
torch cannot unregister a device, so this is a plugin for a pytest of its own: `pytest -p pretend_device`.
"""

from functools import cache

import torch
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
reads = []
"""The operators that have waited for the device so far."""


class Backend(_DummyBackendModule):
    """`torch.pretend`. It draws the CPU's random numbers, so that the two can be compared."""

    manual_seed = staticmethod(torch.default_generator.manual_seed)

    def get_rng_state(self, device):
        return torch.get_rng_state()

    def set_rng_state(self, state, device):
        torch.set_rng_state(state)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


_setup_privateuseone_for_python_backend("pretend", Backend())
DEVICE = torch.device("pretend:0")


class PretendTensor(torch.Tensor):
    """Reports the pretend device, and keeps its numbers in `on_cpu`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_cpu):
        layout = {"strides": on_cpu.stride(), "storage_offset": on_cpu.storage_offset(), "dtype": on_cpu.dtype}
        with torch.inference_mode(on_cpu.is_inference()):
            tensor = cls._make_wrapper_subclass(cls, on_cpu.shape, device=DEVICE, **layout)
        tensor.on_cpu = on_cpu
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run(operator, args, kwargs or {})

    @property
    def data(self):
        return PretendTensor(self.on_cpu.data)

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.on_cpu = other.on_cpu

    def follow_reshaping(self):
        if (self.shape, self.stride()) != (self.on_cpu.shape, self.on_cpu.stride()):
            self.data = PretendTensor(self.on_cpu)

    def tolist(self):
        return self.cpu().tolist()

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __repr__(self):
        return f"pretend {self.on_cpu!r}"


def run(operator, args, kwargs):
    if is_composite(operator):  # under inference_mode, `to`, `item` and their like arrive whole
        return operator.decompose(*args, **kwargs)
    tensors = tensors_in([*args, *kwargs.values()])
    refuse_mixed_devices(operator, args, tensors)
    refuse_cpu_only(operator)
    target = kwargs.get("device") or (args[0].device if operator is aten.copy_.default else DEVICE)
    if target.type == "cpu" or depends_on_values(operator, tensors):
        reads.append(operator.name())

    cpu_kwargs = {name: "cpu" if name == "device" else unwrapped(value) for name, value in kwargs.items()}
    result = GPU_ONLY.get(operator, operator)(*unwrapped(args), **cpu_kwargs)
    if target.type == "cpu":
        return result
    if operator._schema.is_mutable:
        for tensor in tensors:
            if isinstance(tensor, PretendTensor):
                tensor.follow_reshaping()
    result = wrapped(result, {id(unwrapped(tensor)): tensor for tensor in tensors})
    if operator.is_view:  # torch asks whether two tensors share their storage
        for view in tensors_in([result]):
            torch._functionalize_unsafe_set(view, tensors[0])
    return result


@cache
def is_composite(operator):
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CompositeImplicitAutograd")


def tensors_in(values):
    """An operator's arguments hold tensors, or flat lists of them. torch's pytree would double the tests' time."""
    lists = (value if isinstance(value, list | tuple) else [value] for value in values)
    return [item for items in lists for item in items if isinstance(item, torch.Tensor)]


def unwrapped(value):
    if isinstance(value, list | tuple):
        return [unwrapped(item) for item in value]
    return value.on_cpu if isinstance(value, PretendTensor) else value


def wrapped(value, given):
    """An operator that works in place returns the very tensor that it was given."""
    if isinstance(value, list | tuple):
        return type(value)([wrapped(item, given) for item in value])
    if isinstance(value, torch.Tensor):
        return given[id(value)] if id(value) in given else PretendTensor(value)
    return value


def refuse_mixed_devices(operator, args, tensors):
    """As on a GPU, copies may cross, and single numbers and the indices into a tensor may come from the CPU."""
    if operator is aten.copy_.default or not any(isinstance(tensor, PretendTensor) for tensor in tensors):
        return
    if operator.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
        tensors = [args[0], *args[2:3]]
    written = tensors[0] if operator._schema.is_mutable else None
    if any(tensor.is_cpu and (tensor.ndim or tensor is written) for tensor in tensors):
        raise RuntimeError(f"{operator} was given tensors on two devices, pretend and cpu")


@cache
def refuse_cpu_only(operator):
    name = operator.name()
    lacks_cuda = torch.version.cuda and not torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, "CUDA")
    if lacks_cuda or "mkldnn" in name or "onednn" in name:
        raise NotImplementedError(f"{operator} runs only on a CPU")


def depends_on_values(operator, tensors):
    """Whether the host gets a number, or the shape of the result, from the device."""
    if operator.overloadpacket is aten.index:
        return any(index.dtype == torch.bool for index in tensors[1:])
    return bool({torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags))


def lstm_cell(input_gates, hidden_gates, cell, input_bias, hidden_bias):
    sums = (input_gates + hidden_gates + input_bias + hidden_bias).chunk(4, 1)
    gates = enter, forget, candidate, leave = sums[0].sigmoid(), sums[1].sigmoid(), sums[2].tanh(), sums[3].sigmoid()
    new_cell = forget * cell + enter * candidate
    return leave * new_cell.tanh(), new_cell, torch.cat(gates, 1)


def lstm_cell_backward(to_hidden, to_cell, cell, new_cell, gates, has_bias):
    enter, forget, candidate, leave = gates.chunk(4, 1)
    to_hidden, to_cell = (0 if gradient is None else gradient for gradient in (to_hidden, to_cell))
    to_cell = to_cell + to_hidden * leave * (1 - new_cell.tanh() ** 2)
    to_sums = [
        to_cell * candidate * enter * (1 - enter),
        to_cell * cell * forget * (1 - forget),
        to_cell * enter * (1 - candidate**2),
        to_hidden * new_cell.tanh() * leave * (1 - leave),
    ]
    return torch.cat(to_sums, 1), to_cell * forget, torch.cat(to_sums, 1).sum(0)


# What torch calls on any accelerator, and has no CPU kernel for.
GPU_ONLY = {
    aten._thnn_fused_lstm_cell.default: lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: lstm_cell_backward,
}


def on_device(factory):
    return lambda *args, **kwargs: PretendTensor(factory(*args, **kwargs | {"device": "cpu"}))


def copy_from(source, target, non_blocking=False):
    target.on_cpu.copy_(source)
    return target


# Every new tensor starts as one of the first two. `torch.tensor` fills it through the third.
kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
kernels.impl("empty.memory_format", on_device(torch.empty))
kernels.impl("empty_strided", on_device(torch.empty_strided))
kernels.impl("_copy_from", copy_from)
