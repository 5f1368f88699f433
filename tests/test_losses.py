import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from devices import assert_same_with_gradient, on_every_device, widest_float

import segkit
from segkit.core.errors import InputError
from segkit.training.consistency import category_consistent_loss
from segkit.training.losses import Loss, class_weights
from segkit.training.optimizer import learning_rate


@pytest.fixture
def batch():
    masks = torch.randint(3, (2, 16, 24), dtype=torch.uint8)
    masks[0, :9] = 255
    return (2 * torch.randn(2, 3, 4, 6)).requires_grad_(), masks


def loss_of(config, device, outputs, masks, weights=(1.0, 1.0, 1.0)):
    loss, masks = Loss(config, torch.tensor(weights), torch.device(device)), masks.to(device)
    outputs = {name: output.to(device) for name, output in outputs.items()}
    return loss(outputs, masks, loss.pixel_weights(masks).sum()).cpu()


def plain(logits, masks, **options):
    return F.cross_entropy(
        F.interpolate(logits, masks.shape[1:], mode="bilinear"), masks.long(), ignore_index=255, **options
    )


@on_every_device
def test_outputs_and_classes_are_weighted(tiny, batch, device):
    (logits, masks), weights = batch, (0.5, 2.0, 1.0)
    outputs = {"main": logits, "aux": logits * 2, "position": logits * 3, "channel": -logits}
    terms = [plain(output, masks, weight=torch.tensor(weights)) for output in outputs.values()]
    torch.testing.assert_close(loss_of(tiny(), device, outputs, masks, weights), sum(terms) - 0.6 * terms[1])


@on_every_device
def test_the_published_divisor_counts_ignored_pixels(tiny, batch, device):
    actual = loss_of(tiny("loss.divisor=all"), device, {"main": batch[0]}, batch[1])
    torch.testing.assert_close(actual, plain(*batch, reduction="none").mean())


@on_every_device
@pytest.mark.parametrize("least", [5, 260, 100_000])
def test_ohem_averages_over_the_hard_pixels(tiny, batch, least, device):
    losses = plain(*batch, reduction="none")[batch[1] != 255]
    probability = (-losses).exp()
    threshold = max(0.7, probability.sort().values[min(2 * least, len(losses)) - 1])
    actual = loss_of(tiny("loss.ohem=true", f"loss.ohem_min_kept={least}"), device, {"main": batch[0]}, batch[1])
    torch.testing.assert_close(actual, losses[probability <= threshold].mean())


@on_every_device
def test_dice_and_lovasz_mix_in(tiny, batch, device):
    logits, masks = batch
    p = F.interpolate(logits, (16, 24), mode="bilinear").softmax(1).permute(0, 2, 3, 1)[masks != 255]
    truth = F.one_hot(masks[masks != 255].long()).float()
    dice = (1 - 2 * (p * truth).sum(0) / (p + truth).sum(0)).mean()
    errors, order = (truth - p).abs().sort(0, descending=True)
    hits = truth.gather(0, order)
    jaccard = 1 - (hits.sum(0) - hits.cumsum(0)) / (hits.sum(0) + (1 - hits).cumsum(0))
    lovasz = (errors * jaccard.diff(dim=0, prepend=torch.zeros(1, 3))).sum(0).mean()
    actual = loss_of(tiny("loss.cross_entropy=0.5", "loss.dice=2", "loss.lovasz=3"), device, {"main": logits}, masks)
    torch.testing.assert_close(actual, 0.5 * plain(*batch) + 2 * dice + 3 * lovasz)


@on_every_device
def test_a_part_of_the_batch_with_nothing_labelled_adds_nothing(tiny, batch, device):
    loss = Loss(tiny("loss.dice=1", "loss.lovasz=1", "loss.ohem=true"), torch.ones(3), torch.device(device))
    logits, masks = batch[0].to(device), torch.full_like(batch[1], 255).to(device)
    total = loss({"main": logits, "embedding": logits}, masks, torch.tensor(10.0, device=device))
    total.backward()
    assert total == 0
    assert not batch[0].grad.any()


@on_every_device
@pytest.mark.parametrize("values", [[0, 2, 5, 255], [4]])
def test_the_category_consistent_loss_follows_its_formula(values, device):
    masks = torch.tensor(values, dtype=torch.uint8)[torch.randint(len(values), (2, 5, 7))]
    embedding = (torch.randn(2, 16, 5, 7, dtype=torch.float64) * 0.5 * torch.rand(2, 1, 5, 7)).requires_grad_()
    groups = [embedding.permute(0, 2, 3, 1)[masks == value] for value in values if value != 255]
    means = [group.mean(0) for group in groups]

    def spread(r):
        return 0 * r if r <= 0.5 else (r - 0.5) ** 2 if r <= 1.5 else r - 1.5 + 1

    variance = [
        sum(spread((h - mean).norm()) for h in group) / len(group) for group, mean in zip(groups, means, strict=True)
    ]
    apart = [(3 - (a - b).norm()).clamp(min=0) ** 2 for a, b in itertools.permutations(means, 2)]
    expected = (sum(variance) + 0.001 * sum(mean.norm() for mean in means)) / len(means) + sum(apart) / max(
        len(apart), 1
    )
    given, masks = embedding.detach().to(widest_float(device)).to(device).requires_grad_(), masks.to(device)
    actual = category_consistent_loss(given, masks)
    assert_same_with_gradient(actual, given, expected, embedding)
    zeros = torch.zeros(2, 16, 5, 7, device=device, requires_grad=True)
    assert torch.autograd.grad(category_consistent_loss(zeros, masks), zeros)[0].isfinite().all()


def test_class_weights_are_computed_or_given(tiny):
    pixels = np.array([900, 100])
    assert class_weights(tiny("loss.class_balance=0.5"), pixels).tolist() == pytest.approx([1 / 1.2, 3 / 1.2])
    assert class_weights(tiny("loss.class_balance=0", "loss.class_weights=1,4"), pixels).tolist() == [1, 4]
    with pytest.raises(InputError, match="needs 2 weights"):
        class_weights(tiny("loss.class_weights=[1,2,3]"), pixels)


def test_the_schedule_is_the_published_one(tiny):
    published = segkit.load_config("cityscapes/ccnet_r50").train
    for t in (0, 1, 40_000, 79_999):
        assert learning_rate(t + 1, published) == pytest.approx(1e-4 + (0.01 - 1e-4) * (1 - t / 80_000) ** 0.9)
    warm = tiny("train.steps=100", "train.warmup=0.04", "train.poly_power=0", "train.lr=1").train
    assert [learning_rate(step, warm) for step in (1, 2, 4, 5)] == [0.25, 0.5, 1, 1]
