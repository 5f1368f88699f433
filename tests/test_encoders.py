"""Transformers, encoders that cannot dilate, and the decoder that reaches full resolution."""

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import timm
import torch
import torch.nn.functional as F
from generated import HEADS, live_model, live_weights
from safetensors.torch import load_file, save_file

import segkit
from segkit.core.errors import InputError
from segkit.training.optimizer import build_optimizers

VIT = {"encoder": "test_vit", "detail_encoder": "test_resnet", "output_stride": 16}
VIT_KEYS = [f"model.{key}={value}" for key, value in VIT.items()]


@pytest.mark.parametrize(("head", "detail"), list(zip(HEADS, [False, True, "full"] * 3, strict=False)))
def test_a_transformer_takes_any_size_under_every_head_and_all_of_it_learns(head, detail):
    model, _ = live_model(head, **VIT, detail=detail, width=64)
    for size in [(1, 1), (7, 50), (65, 33)]:
        assert model(torch.rand(2, 3, *size)).shape == (2, 5, *size)
    sum(output.square().mean() for output in model.train().outputs(torch.rand(3, 3, 40, 48)).values()).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_a_transformers_features_are_timms_and_come_from_a_folder(tmp_path):
    networks = {name: timm.create_model(name).eval() for name in ("test_vit", "test_resnet")}
    for name, network in networks.items():
        save_file(network.state_dict(), tmp_path / f"{name}.safetensors")
    model = segkit.build_model(**VIT, detail=True, num_classes=2, pretrained=tmp_path).eval()
    images = torch.rand(1, 3, 160, 160)
    normalised = (images - model.mean) / model.std
    at_4, *_, deepest = model.features(images)
    patch_tokens = networks["test_vit"].forward_features(normalised)[:, 1:]
    torch.testing.assert_close(deepest.flatten(2).mT, patch_tokens, atol=1e-4, rtol=1e-4)
    expected = networks["test_resnet"].forward_intermediates(normalised, [1], intermediates_only=True)[0]
    torch.testing.assert_close(at_4, expected, atol=1e-4, rtol=1e-4)
    with pytest.raises(InputError, match=r"Give a folder that holds test_vit\.safetensors and test_resnet"):
        segkit.build_model(**VIT, detail=True, num_classes=2, pretrained=tmp_path / "test_vit.safetensors")


def test_each_block_learns_slower_than_the_next(tiny):
    config = tiny("train.transformer_lr_multiplier=0.5", "train.layer_decay=0.1", "train.head_lr_multiplier=7").train
    model, _ = live_model(**VIT, detail=True)
    layers = model.encoder_adapter.transformer_layers()
    optimizers = build_optimizers(model, config, model.pretrained_parameters(), [], layers)
    groups = [group for optimizer in optimizers.values() for group in optimizer.param_groups]
    multipliers = {parameter: group["multiplier"] for group in groups for parameter in group["params"]}
    by_name = {name: multipliers[parameter] for name, parameter in model.named_parameters()}
    expected = {
        "transformer.norm.weight": 0.5,
        "transformer.blocks.5.mlp.fc1.weight": 0.5,
        "fine.layer1.0.conv1.weight": 1,
    }
    expected |= {"transformer.blocks.3.norm1.bias": 0.005, "transformer.pos_embed": 0.5e-6}
    assert {name: by_name[f"encoder.{name}"] for name in expected} == pytest.approx(expected)
    assert by_name["head.block.gamma"] == 7


def test_frozen_blocks_keep_their_weights_and_checkpointing_changes_nothing(tiny, tmp_path):
    keys = [*VIT_KEYS, "train.frozen_blocks=2", "train.ema=0"]
    short, plain, checkpointed = (
        load_file(segkit.train(tiny(*keys, more), tmp_path / more, precision="fp32") / "last.safetensors")
        for more in ("train.steps=1", "train.steps=3", "train={steps: 3, checkpoint_activations: true}")
    )
    changed = {name for name in plain if not torch.equal(plain[name], short[name])}
    assert {name.split(".")[3] for name in changed if ".blocks." in name} == {"2", "3", "4", "5"}
    assert "encoder.transformer.pos_embed" not in changed
    torch.testing.assert_close(checkpointed, plain)


def test_the_full_size_decoder_lines_up_at_any_size():
    """A side that does not halve evenly would stretch the coarse maps against the fine ones."""
    model, _ = live_model("fcn", detail="full", output_stride=16)
    images = torch.rand(1, 3, 57, 203)
    padded = F.pad(images - model.mean, (0, 5, 0, 7)) + model.mean
    assert model.outputs(images)["main"].shape[2:] == (57, 203)
    torch.testing.assert_close(model(images), model(padded)[..., :57, :203], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("detail", [True, "full"])
def test_only_the_full_size_decoder_can_draw_lines_one_pixel_wide(detail):
    rng = np.random.default_rng(0)
    lines = torch.from_numpy((rng.random((2, 32, 1)) < 0.15) | (rng.random((2, 1, 32)) < 0.15))
    images = lines[:, None].expand(-1, 3, -1, -1) * 0.5 + 0.2 * torch.rand(2, 3, 32, 32)
    model = segkit.build_model("test_resnet", "fcn", num_classes=2, width=16, dropout=0, detail=detail)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(25):
        optimizer.zero_grad()
        F.cross_entropy(logits := model(images), lines.long()).backward()
        optimizer.step()
    assert ((logits.argmax(1) == lines).float().mean() > 0.99) == (detail == "full")


@pytest.mark.parametrize(
    ("encoder", "head"),
    [("swin_tiny_patch4_window7_224", "ccnet"), ("swin_tiny_patch4_window7_224", "fpn"), ("mit_b0", "danet")],
)
def test_encoders_that_cannot_dilate_take_any_size(encoder, head):
    model = segkit.build_model(encoder, head, num_classes=3, width=16, detail=True).eval()
    with torch.no_grad():
        assert model(torch.rand(1, 3, 45, 70)).shape == (1, 3, 45, 70)


@pytest.mark.parametrize("head", ["ccnet", "segformer"])
def test_smps_own_encoders_work_by_name(head, tmp_path):
    original = smp.encoders.get_encoder("mit_b0").eval()
    save_file(original.state_dict(), file := tmp_path / "mit.safetensors")
    model = segkit.build_model("mit_b0", head, num_classes=3, output_stride=16, pretrained=file).eval()
    images = torch.rand(1, 3, 64, 96)
    torch.testing.assert_close(model.features(images)[-2], original((images - model.mean) / model.std)[-2])


def test_an_encoder_for_one_size_is_refused_before_the_first_step(tiny, tmp_path):
    with pytest.raises(InputError, match="'maxvit_pico_rw_256' does not take images of any size"):
        segkit.train(tiny("model.encoder=maxvit_pico_rw_256", "train.crop=256"), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_transformer_with_the_full_size_decoder_exports(tmp_path):
    weights = live_weights(tmp_path / "m.safetensors", "fcn", **VIT, detail="full")
    assert segkit.export_onnx(weights, tmp_path / "m.onnx")["agreement"] > 0.999
