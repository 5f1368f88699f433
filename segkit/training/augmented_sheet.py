"""A picture of what training sees: augmented crops, each beside its mask."""

from contextlib import closing
from pathlib import Path

from segkit.config import Config
from segkit.data.cache import SampleCache
from segkit.data.check import Findings
from segkit.data.contact_sheet import PAIRS, SIDE, sheet_of
from segkit.data.dataset import Dataset
from segkit.data.loading import Stream
from segkit.data.sides import with_sides_checked
from segkit.io.files import write_atomically
from segkit.io.image_encoding import encode_jpeg, encode_png
from segkit.runtime.device import Hardware
from segkit.training.defaults import pick_defaults
from segkit.views.drawing import shrink


def write_augmented_sheet(path: Path, config: Config, dataset: Dataset, findings: Findings) -> None:
    config = pick_defaults(with_sides_checked(config, findings), findings, Hardware.choose())
    split = config.data.train_split
    bands = findings.bands
    assert bands, "the check stops on images that share no bands"
    with closing(SampleCache(dataset.samples(split), dataset.survey(split).sizes, dataset.labels, 0, bands)) as samples:
        stream = Stream(samples, config)
        crops = [shrink(bands.picture(image), mask, SIDE) for image, mask in map(stream.crop_at, range(PAIRS))]
    sheet = sheet_of(crops, dataset.labels, bands.stretch())
    write_atomically(path, encode_png(sheet) if path.suffix.lower() == ".png" else encode_jpeg(sheet))
