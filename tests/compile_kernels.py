"""Compile each launch for one GPU architecture, such as 80, and print its shared memory. Needs no GPU."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from segkit.ops.criss_cross import MAX_KERNEL_DEPTH
from segkit.ops.triton.criss_cross import CrissCrossKernel
from segkit.ops.triton.cross_entropy import loss_and_gradient


def compile_instead(kernel, *arguments, grid, warmup, **named):
    values = dict(zip(kernel.arg_names, arguments, strict=False)) | named
    # A launch turns an integer 1 into a constant too.
    constants = {name: v for name, v in values.items() if name.isupper() or (isinstance(v, int) and v == 1)}
    signature = {name: "constexpr" if name in constants else mangle_type(values[name]) for name in kernel.arg_names}
    compiled = triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", int(sys.argv[1]), 32))
    assert compiled.asm["cubin"]
    print(kernel.__name__, compiled.metadata.shared)


JITFunction.run = compile_instead
for size, depth, dtype in [((9, 7), 64, torch.bfloat16), ((1, 1), MAX_KERNEL_DEPTH, torch.float32)]:
    query, value = torch.zeros(2, *size, depth, requires_grad=True), torch.zeros(2, *size, 512, dtype=dtype)
    CrissCrossKernel.apply(query, query, value).sum().backward()
for classes, side in [(19, 4), (255, 4), (2, 1)]:
    target = torch.zeros(2, 8 * side, 8 * side, dtype=torch.uint8)
    loss_and_gradient(torch.zeros(2, classes, side, side), target, target.float(), False)
