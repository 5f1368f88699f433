import json

import pytest
import segmentation_models_pytorch as smp
import timm
import torch
import torch.nn.functional as F
import torchvision
from generated import HEADS, enliven, live_model, live_weights
from safetensors.torch import load_file, save_file

import segkit
from segkit.core.errors import InputError
from segkit.io.card import read_card
from segkit.models.acceleration import accelerate
from segkit.models.blocks import SMP_DECODERS
from segkit.models.folding import for_inference
from segkit.models.weights import load_weights, save_weights

VARIANTS = [
    *({"head": head} for head in HEADS),
    {"head": "danet", "danet_branches": "position", "detail": True},
    {"head": "danet", "danet_branches": "channel", "multi_grid": [4]},
    {"head": "ccnet", "category_consistent": True, "output_stride": 16, "detail": True},
    {"head": "fcn", "encoder_gate": "cbam", "encoder_nonlocal": [2, 3], "nonlocal_mode": "concatenation"},
]
every_head = pytest.mark.parametrize("options", VARIANTS, ids=lambda options: "-".join(map(str, options.values())))


@every_head
def test_any_size_in_gives_the_same_size_out(options):
    model, _ = live_model(**options)
    for size in [(1, 1), (7, 50), (65, 33)]:
        assert model(torch.rand(2, 3, *size)).shape == (2, 5, *size)


@every_head
def test_every_parameter_gets_a_gradient(options):
    model, _ = live_model(**options, width=64)
    sum(output.square().mean() for output in model.train().outputs(torch.rand(4, 3, 40, 48)).values()).backward()
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


@every_head
def test_saving_and_folding_keep_the_function(options, tmp_path):
    (model, card), images = live_model(**options), torch.rand(1, 3, 41, 57)
    save_weights(tmp_path / "m.safetensors", model, card)
    loaded, loaded_card = load_weights(tmp_path / "m.safetensors")
    assert torch.equal(loaded(images), model(images))
    assert (loaded_card.spec.as_json(), loaded_card.record) == (card.spec.as_json(), card.record)
    folded = for_inference(model)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in folded.modules())
    torch.testing.assert_close(folded(images), model(images), atol=2e-4, rtol=1e-4)


@every_head
def test_one_tiny_batch_is_overfitted(options):
    model = segkit.build_model("test_resnet", num_classes=3, width=32, dropout=0, **options)
    images, target = (
        torch.rand(2, 3, 32, 32),
        torch.randint(3, (2, 2, 2)).repeat_interleave(16, 1).repeat_interleave(16, 2),
    )
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(40):
        optimizer.zero_grad()
        F.cross_entropy(model(images), target).backward()
        optimizer.step()
    assert (model(images).argmax(1) == target).float().mean() > 0.9


@pytest.mark.parametrize("head", SMP_DECODERS)
def test_baselines_take_any_size_and_fold(head):
    model, images = enliven(segkit.build_model("resnet10t", head, num_classes=4)).eval(), torch.rand(1, 3, 37, 70)
    with torch.no_grad():
        logits = model(images)
    assert logits.shape == (1, 4, 37, 70)
    assert (for_inference(model)(images) - logits).norm() < 1e-4 * logits.norm()


def test_a_local_file_gives_torchvisions_dilated_resnet(tmp_path):
    theirs = enliven(torchvision.models.resnet50(replace_stride_with_dilation=[False, True, True])).eval()
    torch.save(theirs.state_dict(), tmp_path / "r50.pth")
    model = segkit.build_model("resnet50", "fcn", num_classes=2, pretrained=tmp_path / "r50.pth").eval()
    accelerate(model)
    images = torch.rand(1, 3, 256, 256)  # large enough for Winograd
    normalised = torchvision.transforms.functional.normalize(images, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    with torch.no_grad():
        expected = torch.nn.Sequential(*list(theirs.children())[:-2])(normalised)
        assert (model.features(images)[-1] - expected).norm() < 1e-5 * expected.norm()


def test_weights_of_another_encoder_are_refused(tmp_path):
    torch.save(timm.create_model("resnet34").state_dict(), tmp_path / "r34.pth")
    with pytest.raises(InputError, match=r"r34\.pth does not fit resnet18"):
        segkit.build_model("resnet18", num_classes=2, pretrained=tmp_path / "r34.pth")


@pytest.mark.parametrize("encoder", ["resnet18", "resnet26"])
@pytest.mark.parametrize("options", [{"encoder_gate": "se"}, {"encoder_gate": "cbam"}, {"encoder_nonlocal": [2, 4]}])
def test_attention_inside_the_encoder_starts_as_the_pretrained_function(tmp_path, encoder, options):
    torch.save(enliven(timm.create_model(encoder)).state_dict(), tmp_path / "w.pth")
    plain, gated = (
        segkit.build_model(encoder, "fcn", num_classes=2, pretrained=tmp_path / "w.pth", **keys)
        for keys in ({}, options)
    )
    assert len(gated.pretrained_parameters()) == len(plain.pretrained_parameters()) < len([*gated.encoder.parameters()])
    images = torch.rand(2, 3, 33, 47)
    for training in (False, True):
        torch.testing.assert_close(*(m.train(training).features(images) for m in (gated, plain)), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("encoder", ["resnet18", "resnet26"])
def test_the_coarse_phase_is_the_stride_16_network(encoder):
    fine = enliven(segkit.build_model(encoder, "fcn", num_classes=2)).eval()
    coarse, images = (
        segkit.build_model(encoder, "fcn", num_classes=2, output_stride=16).eval(),
        torch.rand(1, 3, 50, 70),
    )
    coarse.load_state_dict(fine.state_dict())
    before = fine(images)
    with fine.coarser():
        assert torch.equal(fine(images), coarse(images))
    assert torch.equal(fine(images), before)


def test_a_built_model_is_an_ordinary_module(tmp_path):
    model = segkit.build_model(encoder="resnet18", head="ccnet", num_classes=19, pretrained=False)
    save_file(model.state_dict(), tmp_path / "plain.safetensors")
    assert model(torch.rand(2, 3, 20, 30)).view(2, -1).shape == (2, 19 * 20 * 30)


def test_multi_grid_dilates_the_last_blocks():
    model = segkit.build_model("resnet50", "danet", num_classes=2, multi_grid=[4, 8, 16])
    assert [block.conv2.dilation[0] for block in model.encoder.layer4] == [4, 8, 16]


@pytest.mark.parametrize("encoder", ["convnext_atto", "efficientnet_b0", "mobilenetv3_small_050", "regnetx_002"])
def test_other_encoders_dilate_and_load(encoder, tmp_path):
    theirs = timm.create_model(encoder)
    save_file(theirs.state_dict(), tmp_path / "w.safetensors")
    model = segkit.build_model(encoder, num_classes=3, pretrained=tmp_path / "w.safetensors").eval()
    assert (
        segkit.build_model(encoder, num_classes=3, detail=True).outputs(torch.rand(2, 3, 64, 96))["main"].shape[3] == 24
    )
    images = torch.rand(1, 3, 64, 96)
    assert model.outputs(images)["main"].shape == (1, 3, 8, 12)
    torch.testing.assert_close(for_inference(model)(images), model(images))
    assert for_inference(model)(torch.rand(1, 3, 3, 5)).shape == (1, 3, 3, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "resnet5o"}, "Did you mean 'resnet50"),
        ({"encoder": "hf-hub:someone/model"}, "timm and smp have no"),
        ({"encoder": "convnext_atto", "detail": "full"}, "no feature map at stride 2"),
        ({"head": "ccnett"}, "Did you mean 'ccnet'"),
        ({"encoder": "regnetx_002", "encoder_gate": "se"}, "model.encoder_gate needs a ResNet"),
        ({"encoder": "resnet18", "multi_grid": [4, 8, 16]}, "has 2 blocks"),
    ],
)
def test_a_model_that_cannot_be_built_names_the_key(options, message):
    with pytest.raises(InputError, match=message):
        segkit.build_model(num_classes=2, **options)


def test_weights_files_that_cannot_be_used_say_why(tmp_path):
    path = live_weights(tmp_path / "m.safetensors")
    tensors, card = load_file(path), json.loads(read_card(path).to_metadata()["segkit"])
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-100])
    save_file(tensors, tmp_path / "foreign")
    save_file(tensors, tmp_path / "later", {"segkit": json.dumps({**card, "version": card["version"] + 1})})
    for name, message in {"cut": "not a whole", "foreign": "not written by segkit", "later": "Upgrade"}.items():
        with pytest.raises(InputError, match=f"{name} .*{message}"):
            segkit.load(tmp_path / name)


@pytest.mark.parametrize(
    ("encoder", "head"),
    [("resnet10t", "fcn"), ("convnext_atto", "fcn"), ("resnet10t", "deeplabv3"), ("convnext_atto", "unet")],
)
def test_an_encoder_describes_its_feature_maps(encoder, head):
    model = segkit.build_model(encoder, head, num_classes=2, detail=True).eval()
    shapes = [tuple(feature.shape[1:3]) for feature in model.features(torch.rand(1, 3, 64, 64))]
    described = zip(model.encoder_adapter.channels, model.encoder_adapter.strides, strict=True)
    assert shapes == [(channels, 64 // stride) for channels, stride in described]


def test_padding_is_cut_from_outputs_at_any_stride():
    model, images = segkit.build_model("test_resnet", "fcn", num_classes=2).train(), torch.rand(2, 3, 33, 70)
    unpadded = {name: output.shape for name, output in model.outputs(images).items()}
    model.encoder_adapter.side_multiple = 32
    assert model.features(images)[-1].shape[2:] == (8, 12)
    assert {name: output.shape for name, output in model.outputs(images).items()} == unpadded


@pytest.mark.parametrize("head", ["pspnet", "upernet"])
def test_pyramid_pooling_gives_smps_result_without_the_operator_that_mps_lacks(head):
    model, images = enliven(segkit.build_model("resnet10t", head, num_classes=4)).eval(), torch.rand(1, 3, 160, 224)
    theirs = smp.create_model(head, "tu-resnet10t", encoder_weights=None, classes=4).eval()
    theirs.decoder.load_state_dict(model.head.decoder.state_dict())
    features = model.features(images)
    torch.testing.assert_close(model.head.decoder(features), theirs.decoder(features), atol=1e-4, rtol=1e-4)
    assert {m.output_size for m in model.modules() if type(m) is torch.nn.AdaptiveAvgPool2d} <= {1, (1, 1)}
