"""mmsegmentation's published models by name: downloaded, checked, converted and cached."""

import math
import os
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

from segkit.core.errors import InputError, suggest
from segkit.io.files import cache_folder
from segkit.models.published.catalogue import Published, published, sha256_of
from segkit.models.published.mmseg import convert_checkpoint
from segkit.models.weights import save_weights
from segkit.runtime.console import progress, say

HOME = "https://download.openmmlab.com/mmsegmentation/v0.5"
MEGABYTE = 1 << 20
_REMEDY = "Try again, or fetch it another way and run `segkit convert` on it."


def fetch(name: str) -> Path:
    """The converted weights file of a published model."""
    models = published()
    if name not in models:
        raise InputError(f"There is no published model '{name}'. {suggest(name, models)}")
    cached = cache_folder() / f"{name}.safetensors"
    if not cached.is_file():
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
            checkpoint = Path(scratch, models[name].file_name)
            _download_intact(models[name], checkpoint)
            save_weights(cached, *convert_checkpoint(checkpoint))
    return cached


def _download_intact(model: Published, target: Path) -> None:
    """Some of OpenMMLab's files are named after the hash of the checkpoint that they were made from (mim pull request
    11). For those, the evidence that nothing changed on the way is that two downloads agree."""
    url = f"{os.environ.get('SEGKIT_ZOO_URL', HOME).rstrip('/')}/{model.path}"
    _download(url, target)
    first_hash = sha256_of(target)
    if model.has_hash(first_hash):
        return
    say("Its SHA-256 is not the one in its name, so it will be compared with a second copy.")
    _download(url, target)
    second_hash = sha256_of(target)
    if second_hash != first_hash and not model.has_hash(second_hash):
        raise InputError(f"{url} arrived cut short or changed: two downloads of it differ. {_REMEDY}")


def _download(url: str, target: Path) -> None:
    say(f"Downloading {url}")
    try:
        with urllib.request.urlopen(url, timeout=60) as response, target.open("wb") as file:
            megabytes = math.ceil(int(response.headers.get("Content-Length", 0)) / MEGABYTE)
            with progress("Downloading", megabytes, "MB") as advance:
                while chunk := response.read(MEGABYTE):
                    file.write(chunk)
                    advance()
    except (OSError, HTTPException) as error:
        raise InputError(f"{url} could not be downloaded ({error}). {_REMEDY}") from None
