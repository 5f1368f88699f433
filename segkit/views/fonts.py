"""A font that has the glyphs of a text. Pillow draws with one font, and shows a box for each glyph that it lacks."""

import unicodedata
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont


def can_draw(text: str) -> bool:
    return _font_file(text) is not None


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    return _load(_font_file(text) or _bundled_font(), size)


@lru_cache
def _load(file: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@cache
def _bundled_font() -> Path:
    # matplotlib's font has far more scripts than Pillow's own. Finding it does not import matplotlib.
    package = Path(getattr(find_spec("matplotlib"), "origin", "")).parent
    return package / "mpl-data/fonts/ttf/DejaVuSans.ttf"


@lru_cache(maxsize=1024)
def _font_file(text: str) -> Path | None:
    if text.isascii() or _has_glyphs(_bundled_font(), text):
        return _bundled_font()
    return next((file for file in _system_fonts() if _has_glyphs(file, text)), None)


@cache
def _system_fonts() -> list[Path]:
    """Plain sans-serif faces first."""
    from matplotlib.font_manager import findSystemFonts

    # macOS's LastResort has a placeholder for every character.
    files = [Path(file) for file in findSystemFonts() if "lastresort" not in file.lower()]
    return sorted(files, key=lambda file: ("Sans" not in file.name, "Regular" not in file.name, len(file.name), file))


def _has_glyphs(file: Path, text: str) -> bool:
    # Spaces and joiners draw nothing, as a missing glyph does in some fonts.
    visible = {character for character in text if unicodedata.category(character) not in ("Zs", "Cf")}
    try:
        font = ImageFont.truetype(file, 16, layout_engine=ImageFont.Layout.BASIC)
        missing = bytes(font.getmask("\U0010ffff"))  # no font has this character
        return all(bytes(font.getmask(character)) != missing for character in visible)
    except OSError:  # a damaged font, or one of fixed sizes
        return False
