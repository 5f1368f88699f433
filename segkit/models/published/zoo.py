"""mmsegmentation's published models by name: downloaded, checked, converted and cached."""

import csv
import hashlib
import os
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path

from segkit.core.errors import InputError, suggest
from segkit.io.files import cache_folder
from segkit.models.published.mmseg import convert_checkpoint
from segkit.models.weights import save_weights
from segkit.runtime.console import progress, say

HOME = "https://download.openmmlab.com/mmsegmentation/v0.5"
MEGABYTE = 1 << 20


def published() -> dict[str, str]:
    """Each model's name, and its path on the server."""
    with Path(__file__).with_name("zoo.tsv").open() as table:
        return {f"zoo/{row['name']}": row["path"] for row in csv.DictReader(table, delimiter="\t")}


def fetch(name: str) -> Path:
    """The converted weights file of a published model."""
    paths = published()
    if name not in paths:
        raise InputError(f"There is no published model '{name}'. {suggest(name, paths)}")
    cached = cache_folder() / f"{name}.safetensors"
    if not cached.is_file():
        url = f"{os.environ.get('SEGKIT_ZOO_URL', HOME).rstrip('/')}/{paths[name]}"
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
            checkpoint = Path(scratch, Path(url).name)
            _download(url, checkpoint)
            save_weights(cached, *convert_checkpoint(checkpoint))
    return cached


def _download(url: str, target: Path) -> None:
    remedy = "Try again, or fetch it another way and run `segkit convert` on it."
    say(f"Downloading {url}")
    checksum = hashlib.sha256()
    try:
        with urllib.request.urlopen(url, timeout=60) as response, target.open("wb") as file:
            megabytes = -(-int(response.headers.get("Content-Length", 0)) // MEGABYTE)
            with progress("Downloading", megabytes, "MB") as advance:
                while chunk := response.read(MEGABYTE):
                    file.write(chunk)
                    checksum.update(chunk)
                    advance()
    except (OSError, HTTPException) as error:
        raise InputError(f"{url} could not be downloaded ({error}). {remedy}") from None
    if not checksum.hexdigest().startswith(target.stem[-8:]):  # the name ends in the start of the file's SHA-256
        raise InputError(f"{url} arrived cut short or changed: its SHA-256 is not the one in its name. {remedy}")
