"""Which device a `--device` stands for, and whether it will give right results here."""

import os
import re

import torch

from segkit.core.errors import InputError
from segkit.runtime.console import say

FIRST_TORCH_FOR_MPS = "2.14"
"""Before it, channels-last BatchNorm had wrong gradients on MPS, and fused optimisers took steps that were to be
skipped (pytorch pull requests 181411, 188371 and 186360)."""


def choose_device(name: str) -> torch.device:
    present = present_devices()
    if name == "auto":
        return _best_device(present)
    if f"{name}:0" in present:  # a kind of device, with no index
        name = f"{name}:{_local_rank()}"
        if name not in present:
            raise InputError(
                f"torchrun started more processes than this machine has GPUs ({len(present) - 1}). "
                "Lower --nproc-per-node, or give --device cpu."
            )
    if name == "mps:0":  # as a tensor's `device` prints it
        name = "mps"
    if name not in present:
        raise InputError(f"This machine has no device '{name}'. Give --device one of: auto, {', '.join(present)}.")
    device = torch.device(name)
    if problem := _problem_with(device):
        raise InputError(f"{problem}, or give --device cpu.")
    return device


def present_devices() -> list[str]:
    """The names of whatever accelerators this torch was built for and finds, then "cpu"."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator is None:
        return ["cpu"]
    if accelerator.type == "mps":
        return ["mps", "cpu"]
    count = torch.get_device_module(accelerator).device_count()
    return [f"{accelerator.type}:{index}" for index in range(count)] + ["cpu"]


def _best_device(present: list[str]) -> torch.device:
    """The first CUDA GPU or MPS that works, or else the CPU. Other accelerators are used only by name."""
    if "cuda:0" in present and _has_other_processes():
        return choose_device("cuda")  # one that fell back to the CPU could not reach the others
    for device in map(torch.device, present):
        if device.type in ("cuda", "mps"):
            problem = _problem_with(device)
            if not problem:
                return device
            say(f"Not using {device}. {problem}.")
    return torch.device("cpu")


def _problem_with(device: torch.device) -> str | None:
    """Why a device that is present cannot be used, then a remedy, with no full stop."""
    if device.type == "cuda":
        return _missing_kernels(device) or _shared_gpu(device)
    if device.type == "mps" and torch.__version__ < FIRST_TORCH_FOR_MPS:
        return f"torch {torch.__version__} computes wrong values on MPS. Install torch {FIRST_TORCH_FOR_MPS} or later"
    if device.type != "cpu" and _has_other_processes():
        return f"Several processes can work together on CUDA or on CPUs, but not on {device.type}. Run without torchrun"
    return None


def _missing_kernels(device: torch.device) -> str | None:
    """Machine code (sm_86) runs on later minor versions of its own generation, and PTX (compute_86) on any later."""
    capability = torch.cuda.get_device_capability(device)
    built_for = torch.cuda.get_arch_list()
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for))
    if not targets:  # ROCm names its architectures otherwise
        return None
    for kind, major, minor in targets:
        is_new_enough = capability >= (int(major), int(minor))
        if is_new_enough and (kind == "compute" or capability[0] == int(major)):
            return None
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)}, which is "
        f"sm_{capability[0]}{capability[1]}: it was built for {', '.join(built_for)}. "
        "Install a build for another version of CUDA from https://pytorch.org/get-started/locally/"
    )


def _shared_gpu(device: torch.device) -> str | None:
    if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) == 1 or device.index == _local_rank():
        return None
    return (
        f"--device {device} would put all of torchrun's processes on one GPU. "
        "Give --device cuda and choose the GPUs with CUDA_VISIBLE_DEVICES"
    )


def _local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def _has_other_processes() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1
