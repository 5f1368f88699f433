"""A picture of what training sees: augmented crops, each beside its mask."""

from contextlib import closing
from pathlib import Path

import numpy as np

from segkit.config import Config
from segkit.data.cache import SampleCache
from segkit.data.check import Findings
from segkit.data.dataset import Dataset
from segkit.data.defaults import pick_defaults
from segkit.data.loading import Stream
from segkit.drawing import blend, legend, shrink
from segkit.files import write_atomically
from segkit.images import encode_jpeg, encode_png
from segkit.ops.hardware import Hardware

ROWS, PAIRS_A_ROW, SIDE = 4, 3, 256


def write_contact_sheet(path: Path, config: Config, dataset: Dataset, findings: Findings) -> None:
    config = pick_defaults(config, findings, Hardware.choose())
    split = config.data.train_split
    with closing(SampleCache(dataset.samples(split), dataset.survey(split).sizes, dataset.labels, 0)) as samples:
        stream = Stream(samples, config)
        crops = [shrink(*stream.crop_at(position), SIDE) for position in range(ROWS * PAIRS_A_ROW)]
    pairs = [np.hstack([image, blend(image, mask, dataset.labels)]) for image, mask in crops]
    framed = [np.pad(pair, ((2, 2), (4, 4), (0, 0)), constant_values=255) for pair in pairs]
    sheet = np.vstack([np.hstack(framed[start : start + PAIRS_A_ROW]) for start in range(0, len(framed), PAIRS_A_ROW)])
    shown = np.unique([mask for _, mask in crops]).tolist()
    sheet = np.vstack([sheet, legend(dataset.labels, shown, sheet.shape[1])])
    write_atomically(path, encode_png(sheet) if path.suffix.lower() == ".png" else encode_jpeg(sheet))
