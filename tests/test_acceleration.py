"""Plain models, and what `accelerate` and `for_inference` promise."""

import copy
import pickle
import re
from collections import OrderedDict

import pytest
import timm
import torch
from generated import HEADS, enliven
from torch import nn

import segkit
from segkit.models.acceleration import accelerate
from segkit.models.fast_layers import FusedStage, WinogradConv2d
from segkit.models.folding import for_inference
from segkit.training.step import share_batch_norm

NEVER_CALLED_BY_THEIR_LIBRARY = r"encoder\.blocks(\..*\.drop_path)?|head\.decoder\.blocks\.4\.attention1.*"
"""EfficientNet's container of stages and the drop path of a block with no shortcut; U-Net's last skip connection."""


def types(model):
    return [type(layer) for layer in model.modules()]


def bottleneck_model(head="ccnet", **options):
    """The third stage of `test_resnet` is a bottleneck, and the others are basic blocks."""
    return enliven(segkit.build_model("test_resnet", head, num_classes=3, width=32, dropout=0, **options))


@pytest.mark.parametrize("accelerated", [False, True])
@pytest.mark.parametrize(
    ("encoder", "options"),
    [
        *(("test_resnet", {"head": head}) for head in (*HEADS, "unet", "deeplabv3plus")),
        ("test_resnet", {"head": "nonlocal", "nonlocal_mode": "gaussian", "detail": True, "category_consistent": True}),
        ("test_resnet", {"head": "fcn", "encoder_gate": "cbam", "encoder_nonlocal": [2]}),
        *((encoder, {}) for encoder in ("resnet14t", "test_convnext", "test_efficientnet")),
    ],
    ids=str,
)
def test_forward_hooks_fire_on_every_layer(encoder, options, accelerated):
    model, called = accelerate(segkit.build_model(encoder, num_classes=3, **options), accelerated), set()
    assert accelerated or not {WinogradConv2d, FusedStage} & set(types(model))
    layers = {layer: name for name, layer in model.named_modules() if type(layer).forward is not nn.Module.forward}
    for layer in layers:
        layer.register_forward_hook(lambda layer, inputs, result: called.add(layer))
    model.train()(torch.rand(2, 3, 64, 96))
    missed = [name for layer, name in layers.items() if layer not in called]
    assert [name for name in missed if not re.fullmatch(NEVER_CALLED_BY_THEIR_LIBRARY, name)] == []


def test_only_the_types_change_and_they_change_back():
    model = bottleneck_model().eval()

    def identities():
        return [(name, id(tensor)) for name, tensor in (*model.named_parameters(), *model.named_buffers())]

    plain_types, tensors, keys, random = types(model), identities(), list(model.state_dict()), torch.get_rng_state()
    assert accelerate(model) is model
    layers = list(model.modules())
    assert {WinogradConv2d, FusedStage} <= set(types(model))
    assert list(accelerate(model).modules()) == layers
    assert (identities(), list(model.state_dict())) == (tensors, keys)
    assert not any(layer.training for layer in layers)
    assert accelerate(model, enabled=False) is model
    assert (types(model), identities()) == (plain_types, tensors)
    assert torch.equal(torch.get_rng_state(), random)


def test_the_environment_can_turn_it_off(monkeypatch):
    monkeypatch.setenv("SEGKIT_ACCELERATE", "0")
    model = bottleneck_model()
    assert types(accelerate(copy.deepcopy(model))) == types(model)


def checkpointed(model):
    model.checkpoint_activations()
    return model


def synchronised(model):
    share_batch_norm(model)
    return model


TREATMENTS = {
    "nothing": lambda model: model,
    "deepcopy": copy.deepcopy,
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "checkpointing": checkpointed,
    "checkpointing, then off": lambda model: accelerate(checkpointed(model), enabled=False),
    "SyncBatchNorm": synchronised,
    "float64": lambda model: model.double(),
    "compile": lambda model: torch.compile(model, backend="eager", fullgraph=True),
}


@pytest.mark.parametrize("treatment", TREATMENTS)
def test_an_accelerated_model_learns_the_same_after(treatment):
    plain, images, results = bottleneck_model().train(), torch.rand(2, 3, 184, 192), []  # large enough for every path
    for model in (TREATMENTS[treatment](accelerate(copy.deepcopy(plain))), plain):
        logits = model(images.to(next(model.parameters()).dtype))
        gradients = torch.autograd.grad(logits.square().mean(), [*model.parameters()], materialize_grads=True)
        results.append([logits, torch.cat([gradient.flatten() for gradient in gradients])])
    for own, wanted in zip(*results, strict=True):
        assert (own - wanted).norm() < 5e-3 * wanted.norm()


def test_the_fast_paths_run_and_follow_a_coarser_stride():
    plain, images = enliven(segkit.build_model("resnet14t", "fcn", num_classes=3)).eval(), torch.rand(1, 3, 256, 264)
    fast = for_inference(accelerate(copy.deepcopy(plain)))
    with torch.no_grad(), torch.profiler.profile() as profile:
        torch.testing.assert_close(fast(images), plain(images), atol=1e-3, rtol=1e-3)
        with fast.coarser(), plain.coarser():
            torch.testing.assert_close(fast(images), plain(images), atol=1e-3, rtol=1e-3)
    assert {"_Winograd", "mkldnn::_convolution_pointwise_"} <= {event.name for event in profile.events()}


def test_checkpointing_keeps_less_with_and_without_acceleration():
    def saved_elements(model):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), lambda _: None):
            model.encoder.layer3(torch.rand(2, model.encoder.layer3[0].conv1.in_channels, 16, 16))
        return sum(sizes)

    for enabled in (False, True):
        model = accelerate(bottleneck_model().train(), enabled)
        assert saved_elements(model) > 3 * saved_elements(checkpointed(model))


class Doubled(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


def test_a_users_layers_are_left_alone_and_a_shared_one_stays_shared():
    shared, hooked, watched = (nn.Conv2d(32, 32, 3, padding=1) for _ in range(3))
    hooked.register_forward_hook(lambda layer, inputs, result: -result)
    watched.register_load_state_dict_pre_hook(lambda *arguments: None)  # which refers to this very object
    others = [Doubled(32, 32, 3, padding=1), nn.Conv2d(32, 32, 3, padding=1, padding_mode="reflect"), hooked, watched]
    plain = nn.Sequential(shared, *others, shared)
    x = torch.randn(1, 32, 32, 32, requires_grad=True)
    expected, fast = plain(x), accelerate(plain)
    assert list(fast[1:-1]) == others
    assert fast[0] is fast[-1] and type(fast[0]) is WinogradConv2d
    torch.testing.assert_close(fast(x), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(fast[0](x[0]), shared(x[0]))  # an image without a batch
    with pytest.raises(RuntimeError, match="to have 32 channels"):
        fast[0](x[:, :16])


class Skipping(nn.Sequential):
    def forward(self, x):
        y = self[0](x)
        return y + self[1](y)


class Indexing(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        return self.layers[0](x) + self.layers(x)


def hooked(layer):
    layer.register_forward_hook(lambda layer, inputs, result: result.abs())
    return layer


def returning_the_convolution(conv, norm):
    network = nn.Sequential(OrderedDict(conv=conv, norm=norm))
    network.feature_info = [{"module": name, "num_chs": 4, "reduction": 1} for name in ("conv", "norm")]
    return timm.models.FeatureListNet(network, out_indices=(0, 1))


UNFOLDABLE = {
    "its own forward": Skipping,
    "indexed from outside": Indexing,
    "a shared convolution": lambda conv, norm: nn.Sequential(conv, norm, conv),
    "a shared ReLU between": lambda conv, norm: nn.Sequential(relu := nn.ReLU(), conv, relu, norm),
    "a hooked convolution": lambda conv, norm: nn.Sequential(hooked(conv), norm),
    "a hooked norm": lambda conv, norm: nn.Sequential(conv, hooked(norm)),
    "a hooked stem": lambda conv, norm: nn.Sequential(hooked(nn.Sequential(conv)), norm),
    "no running statistics": lambda conv, norm: nn.Sequential(conv, nn.BatchNorm2d(4, track_running_stats=False)),
    "a returned feature": returning_the_convolution,
}


@pytest.mark.parametrize("case", UNFOLDABLE)
def test_folding_leaves_what_it_cannot_be_sure_of(case):
    conv, norm = enliven(nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4)))
    model, x = UNFOLDABLE[case](conv, norm).eval(), torch.randn(2, 4, 3, 3)
    torch.testing.assert_close(for_inference(model)(x), model(x))
    assert types(for_inference(nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4))))[-1] is nn.Identity
