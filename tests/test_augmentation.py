import cv2
import numpy as np
import pytest
import torch
from generated import blocks, smooth_image
from hypothesis import given
from hypothesis import strategies as st

from segkit.core.errors import InputError
from segkit.core.resize import crop_of_scaled_image, crop_of_scaled_mask
from segkit.data.cache import SampleCache
from segkit.data.dataset import open_dataset
from segkit.data.loading import Stream
from segkit.data.transforms import Augmentation


@given(st.integers(20, 200), st.integers(20, 200), st.data())
def test_cropping_first_equals_resizing_first(height, width, data):
    image, mask = smooth_image(67, 91), blocks(np.random.default_rng(0), range(9), (67, 91), side=3)
    top, left = data.draw(st.integers(0, height - 16)), data.draw(st.integers(0, width - 16))
    window, crop = (slice(top, top + 16), slice(left, left + 16)), ((height, width), (top, left), (16, 16))
    assert cv2.absdiff(crop_of_scaled_image(image, *crop), cv2.resize(image, (width, height))[window]).max() <= 1
    rows, columns = ((np.arange(new) + 0.5) * own / new + 1e-9 for new, own in ((height, 67), (width, 91)))
    assert np.array_equal(crop_of_scaled_mask(mask, *crop), mask[np.ix_(rows.astype(int), columns.astype(int))][window])


@pytest.mark.parametrize("extra", ["{}", "{Rotate: {limit: 40, p: 1}}"])
def test_masks_stay_on_their_images_and_padding_is_ignored(tiny, extra):
    augment = Augmentation(tiny("augment.photometric=false", "train.crop=96", f"augment.extra={extra}"))
    mask = 1 + blocks(np.random.default_rng(0), range(2), side=14)
    for seed in range(5):
        image, cropped = augment(np.dstack([255 * (mask - 1)] * 3), mask, np.random.default_rng(seed))
        assert set(np.unique(cropped)) == {1, 2, 255}
        assert np.median(image[cropped == 255], 0).tolist() == [124, 116, 104]
        assert ((image[..., 0] > 127) == (cropped == 2))[cropped != 255].mean() > 0.97


@pytest.mark.parametrize("spot", [(0, 0), (250, 310), (490, 790)])
def test_aimed_crops_find_a_small_class_and_put_it_anywhere(tiny, spot):
    mask = np.zeros((500, 800), np.uint8)
    mask[spot[0] : spot[0] + 10, spot[1] : spot[1] + 10] = 1

    def sightings(share):
        augment = Augmentation(tiny("train.crop=64", "augment.max_class_share=1", f"augment.aimed_share={share}"))
        crops = (augment(np.dstack([mask] * 3), mask, np.random.default_rng(seed))[1] for seed in range(60))
        return [tuple(np.argwhere(crop == 1)[0]) for crop in crops if (crop == 1).any()]

    assert len(sightings(0)) < 6 < 50 < len(sightings(1))
    assert spot != (250, 310) or len(set(sightings(1))) > 40


def test_an_aimed_crop_of_an_unlabelled_image(tiny):
    mask = np.full((40, 40), 255, np.uint8)
    _, crop = Augmentation(tiny("augment.aimed_share=1"))(np.dstack([mask] * 3), mask, np.random.default_rng(0))
    assert (crop == 255).all()


def test_a_crop_of_one_class_is_drawn_again(tiny):
    mask = np.zeros((32, 128), np.uint8)
    mask[:, 64:] = 1

    def mixed(share):
        augment = Augmentation(tiny("augment.scale=1", "augment.aimed_share=0", f"augment.max_class_share={share}"))
        crops = [augment(np.dstack([mask] * 3), mask, np.random.default_rng(seed))[1] for seed in range(100)]
        return sum(0.25 < crop.mean() < 0.75 for crop in crops)

    assert mixed(1) < 30 < 70 < mixed(0.75)


def test_the_coins_of_the_transforms_are_independent(tiny):
    augment, mask = Augmentation(tiny("augment.scale=1", "data.zoom=1")), np.tri(32, dtype=np.uint8)
    image = np.full((32, 32, 3), (180, 90, 40), np.uint8)
    crops = [augment(image, mask, np.random.default_rng(seed)) for seed in range(300)]
    outcomes = {(np.array_equal(own, image), np.array_equal(own_mask, mask)) for own, own_mask in crops}
    assert len(outcomes) == 4


def test_the_stream_depends_on_position_alone(tiny):
    dataset = open_dataset(tiny().data)
    stream = Stream(
        SampleCache(dataset.samples("train"), dataset.survey("train").sizes, dataset.labels, 30_000), tiny()
    )

    def images(steps, workers):
        return torch.cat([batch["images"] for batch in stream.batches(steps, workers, torch.device("cpu"))])

    whole = images(range(1, 10), 0)
    assert torch.equal(images(range(5, 10), 2), whole[8:])
    assert len(whole.unique(dim=0)) == 18


@pytest.mark.parametrize(
    ("extra", "message"),
    [("{Rotat: {}}", "Did you mean 'Rotate'"), ("{Rotate: {limt: 3}}", "'limit'"), ("{Blur: {p: 7}}", "extra.Blur")],
)
def test_a_mistyped_transform_is_refused(tiny, extra, message):
    with pytest.raises(InputError, match=message):
        Augmentation(tiny(f"augment.extra={extra}"))
