import operator
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from generated import save, write_camvid

from segkit.config import DataConfig
from segkit.core.errors import InputError
from segkit.data.cache import SampleCache, budget_for
from segkit.data.dataset import open_dataset
from segkit.data.sample import Sample

ONE = 4 * 40 * 56 + 24


@pytest.fixture
def cache(tmp_path):
    dataset = open_dataset(DataConfig(format="camvid", root=write_camvid(tmp_path)))
    return lambda budget=10**6: SampleCache(
        dataset.samples("train"), dataset.survey("train").sizes, dataset.labels, budget
    )


@pytest.fixture
def decoded(monkeypatch):
    """The ids of the samples that this process has decoded."""
    ids, read = [], Sample.read
    monkeypatch.setattr(Sample, "read", lambda sample, labels: ids.append(sample.id) or read(sample, labels))
    return ids


@pytest.mark.parametrize(("budget", "kept"), [(0, 0), (2 * ONE - 1, 1), (2 * ONE, 2), (10**12, 6)])
def test_what_fits_the_budget_is_decoded_once(cache, decoded, budget, kept):
    samples = cache(budget)
    first, second = ([samples[index] for index in range(6)] for _ in range(2))
    np.testing.assert_equal(second, first)
    assert decoded[6:] == decoded[kept:6]
    assert os.fstat(samples.descriptor).st_size <= budget


@pytest.mark.parametrize("size", [(40, 56), (50, 60)])
def test_a_changed_file_is_noticed_and_its_neighbour_is_unharmed(cache, size):
    samples = cache()
    _, neighbour = samples[0], samples[1]
    save(samples.samples[0].image, np.full((*size, 3), 7, np.uint8))
    for value in (3, 4):
        os.utime(save(samples.samples[0].mask, np.full(size, value, np.uint8)), (value, value))
        for _ in range(2):
            np.testing.assert_equal(samples[0], (np.full((*size, 3), 7), np.full(size, value)))
    np.testing.assert_equal(samples[1], neighbour)
    samples.samples[0].mask.unlink()
    with pytest.raises(InputError, match="has no mask"):
        samples[0]


def test_what_a_worker_decodes_serves_the_others(cache, decoded):
    samples = cache()
    with ThreadPoolExecutor(1) as worker:
        theirs = worker.submit(operator.getitem, samples, 2).result()
    np.testing.assert_equal(samples[2], theirs)
    assert len(decoded) == 1


def test_a_full_disk_costs_only_time(cache, decoded, monkeypatch):
    samples, write = cache(), os.pwritev
    monkeypatch.setattr(os, "pwritev", lambda file, parts, start: write(file, parts[:1], start))
    np.testing.assert_equal(samples[0], samples[0])
    assert len(decoded) == 2


def test_no_copy_of_the_images_can_be_left_behind(cache, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path_factory.mktemp("temporary")))
    samples = cache(budget_for(DataConfig()))
    samples[0]
    assert (samples.kept, list(folder.iterdir())) == (6, [])
