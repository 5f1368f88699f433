"""A font that has the glyphs of a text. Pillow draws with one font, and shows a box for each glyph that it lacks."""

import unicodedata
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from PIL import ImageFont


def can_draw(text: str) -> bool:
    return text.isascii() or _font_file(text) is not None


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    return _load(_font_file(text) or _bundled_font(), size)


@lru_cache
def _load(file: Path | None, size: int) -> ImageFont.FreeTypeFont:
    """With no file, Pillow's own font."""
    return ImageFont.truetype(file, size) if file else cast(ImageFont.FreeTypeFont, ImageFont.load_default(size))


@cache
def _bundled_font() -> Path | None:
    """matplotlib's, which has far more scripts than Pillow's own. The light install has no matplotlib."""
    package = find_spec("matplotlib")  # which does not import it
    return Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf" if package and package.origin else None


@lru_cache(maxsize=1024)
def _font_file(text: str) -> Path | None:
    bundled = _bundled_font()
    if not bundled or text.isascii() or _has_glyphs(bundled, text):
        return bundled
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
