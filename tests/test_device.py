"""Choosing and using a device. GPUs are described by mocks here; the tests marked `device` use those present."""

from contextlib import contextmanager

import pytest
import torch
from torch.backends import cudnn
from torch.torch_version import TorchVersion

from segkit.core.errors import InputError
from segkit.runtime.device import Hardware

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
V100, T4, A100, RTX_4090 = (7, 0), (7, 5), (8, 0), (8, 9)


@pytest.fixture
def machine(monkeypatch):
    """Describe an accelerator to torch's queries. `current` lists the GPUs that were made current, innermost last."""

    def describe(kind, *capabilities, built_for=CUDA_13, version="2.14.0"):
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device(kind))
        monkeypatch.setattr(torch, "__version__", TorchVersion(version))
        monkeypatch.setattr(torch.get_device_module(kind), "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capabilities[device.index])
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "old GPU")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)
        monkeypatch.setattr(torch.accelerator, "device_index", device_index)

    @contextmanager
    def device_index(index):
        describe.current.append(index)
        try:
            yield
        finally:
            describe.current.pop()

    describe.current = [0]
    return describe


@pytest.fixture
def torchrun(monkeypatch):
    def as_process(rank, of):
        for name, value in {"LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": of, "WORLD_SIZE": of}.items():
            monkeypatch.setenv(name, str(value))

    return as_process


@pytest.mark.parametrize(("flags", "precision"), [({"avx2": True}, "fp32"), ({"avx512_bf16": True}, "bf16")])
def test_bf16_only_where_the_processor_has_it(monkeypatch, flags, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: flags)
    assert Hardware.choose("cpu").precision == precision


def test_a_missing_device_is_refused():
    with pytest.raises(InputError, match=r"no device 'cuda:99'.*cpu"):
        Hardware.choose("cuda:99")


@pytest.mark.parametrize(
    ("capability", "built_for", "chosen"),
    [
        (T4, CUDA_13, "cuda:0 in fp16"),
        (RTX_4090, CUDA_13, "cuda:0 in bf16"),
        ((13, 0), CUDA_13, "cuda:0 in bf16"),
        ((9, 0), ["sm_90a"], "cuda:0 in bf16"),
        ((6, 1), ["sm_50", "sm_60"], "cuda:0 in fp32"),
        ((9, 4), ["gfx90a", "gfx942"], "cuda:0 in bf16"),
        (V100, CUDA_13, None),
        ((12, 0), ["sm_80", "sm_90"], None),
    ],
)
def test_a_gpu_is_used_only_if_torch_has_kernels_for_it(machine, capsys, capability, built_for, chosen):
    machine("cuda", capability, built_for=built_for)
    if chosen:
        assert str(Hardware.choose()) == str(Hardware.choose("cuda")) == chosen
        return
    assert Hardware.choose().device.type == "cpu"
    assert "no kernels for the old GPU" in capsys.readouterr().err
    with pytest.raises(InputError, match=r"no kernels for the old GPU.*built for sm_"):
        Hardware.choose("cuda")


def test_auto_passes_over_an_old_gpu_but_never_leaves_a_process_on_the_cpu(machine, torchrun):
    machine("cuda", V100, A100)
    assert str(Hardware.choose()) == "cuda:1 in bf16"
    torchrun(0, of=2)
    with pytest.raises(InputError, match="no kernels"):
        Hardware.choose()


def test_each_process_of_torchrun_gets_a_gpu_of_its_own(machine, torchrun):
    machine("cuda", A100, A100)
    torchrun(1, of=3)
    assert {str(Hardware.choose(name).device) for name in ("auto", "cuda", "cuda:1")} == {"cuda:1"}
    with pytest.raises(InputError, match=r"on one GPU.*CUDA_VISIBLE_DEVICES"):
        Hardware.choose("cuda:0")
    torchrun(2, of=3)
    with pytest.raises(InputError, match=r"more processes than this machine has GPUs \(2\)"):
        Hardware.choose()


@pytest.mark.parametrize(
    ("version", "processes", "refusal"),
    [("2.14.0", 1, None), ("2.13.1", 1, "Install torch 2.14"), ("2.14.0", 2, "Run without torchrun")],
)
def test_mps_needs_a_recent_torch_and_a_single_process(machine, torchrun, capsys, version, processes, refusal):
    machine("mps", version=version)
    torchrun(0, of=processes)
    if not refusal:
        assert {str(Hardware.choose(name)) for name in ("auto", "mps", "mps:0")} == {"mps in fp32"}
        return
    assert Hardware.choose().device.type == "cpu"
    assert refusal in capsys.readouterr().err
    with pytest.raises(InputError, match=refusal):
        Hardware.choose("mps")


def test_another_accelerator_is_used_only_by_name(machine):
    machine("xpu", None)
    assert (Hardware.choose().device.type, str(Hardware.choose("xpu"))) == ("cpu", "xpu:0 in fp32")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_work_runs_on_the_chosen_gpu_without_tf32_and_the_settings_return(machine, precision):
    def settings():
        return machine.current[-1], cudnn.allow_tf32, cudnn.conv.fp32_precision == "tf32", cudnn.benchmark

    machine("cuda", A100, A100)
    hardware = Hardware.choose("cuda:1", precision)
    with hardware.selected():
        assert settings() == (1, False, False, False)
        with pytest.raises(KeyError), hardware.selected(training=True):
            assert settings() == (1, False, False, True)
            raise KeyError
        assert settings() == (1, False, False, False)
    assert settings() == (0, True, True, False)


def test_tf32_is_also_off_for_a_caller_who_uses_torchs_newer_switches(machine, monkeypatch):
    machine("cuda", A100)
    monkeypatch.setattr(cudnn.rnn, "fp32_precision", "ieee")
    with Hardware.choose().selected():
        assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("ieee", "ieee")
    assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("tf32", "ieee")


@pytest.mark.parametrize(("device", "non_blocking"), [("cuda:0", True), ("mps", False)])
def test_only_cuda_copies_without_waiting(monkeypatch, device, non_blocking):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, **options: options)
    assert Hardware(torch.device(device), "fp32").upload(torch.zeros(1)) == {"non_blocking": non_blocking}


def test_seeding_leaves_every_gpu_as_the_caller_had_it(machine, monkeypatch):
    machine("cuda", A100, A100)
    states = {0: "first", 1: "second"}
    monkeypatch.setattr(torch.cuda, "manual_seed", lambda seed: states.update({machine.current[-1]: seed}))
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: states.update({0: seed, 1: seed}))
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: states[device.index])
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: states.update({device.index: state}))
    for name, inside in [("cuda:1", {0: "first", 1: 7}), ("cpu", {0: "first", 1: "second"})]:
        hardware = Hardware.choose(name)
        with hardware.own_random_state():
            hardware.seed(7)
            assert states == inside
        assert states == {0: "first", 1: "second"}


def test_any_model_can_be_placed():
    model = Hardware.choose("cpu").place(torch.nn.Sequential(torch.nn.Conv3d(2, 4, 3), torch.nn.Conv2d(2, 4, 3)))
    assert model[1].weight.is_contiguous(memory_format=torch.channels_last)


@pytest.mark.device
def test_a_seed_repeats_and_does_not_shift_the_callers_numbers(hardware):
    def draw():
        return torch.rand(3).tolist() + torch.rand(3, device=hardware.device).tolist()

    def seeded_draw():
        with hardware.own_random_state():
            hardware.seed(7)
            return draw()

    torch.manual_seed(1)
    undisturbed = [draw(), draw()]
    torch.manual_seed(1)
    inside, first, inside_again, second = seeded_draw(), draw(), seeded_draw(), draw()
    assert [first, second] == undisturbed
    assert inside == inside_again != first


@pytest.mark.device
def test_float32_convolutions_keep_their_precision(hardware):
    """With TF32 the error would be near 3e-4."""
    images, weight = torch.randn(8, 256, 16, 16), torch.randn(64, 256, 1, 1)
    expected = torch.conv2d(images.double(), weight.double())
    with hardware.selected():
        actual = torch.conv2d(hardware.upload(images), hardware.upload(weight)).cpu()
    assert (actual - expected).norm() < 1e-5 * expected.norm()
