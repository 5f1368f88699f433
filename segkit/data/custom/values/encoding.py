"""Proposing `data.encoding`: whether the label is a pixel's palette index, its colour, or its opacity."""

from collections.abc import Sequence

import numpy as np

from segkit.config import DataConfig
from segkit.core.labels import COLOR, pack
from segkit.data.choice import Choice, Reading
from segkit.data.custom.class_list import Entry
from segkit.data.custom.values.census import Census, Masks
from segkit.data.facts import VALUE
from segkit.io.masks import FRACTION, IN_PALETTE, INDEX_SHIFT, RAW_BITS, alpha_of, channels_of

BLACK = COLOR


def propose_encoding(masks: Masks, entries: Sequence[Entry], config: DataConfig) -> str:
    census = Census.of(masks)
    stored = np.array(census.values, np.int64)
    if (stored >= FRACTION).any():
        return "fractions"
    in_palette = stored & IN_PALETTE > 0
    if not in_palette.any():
        return _for_transparency(census, stored, entries) or _for_greys_among_colors(stored, entries)

    by_palette = _for_palettes(census, stored[in_palette], stored[~in_palette], entries)
    keys_name_colors = any(isinstance(item, tuple) for item in (*(config.values or ()), *(config.ignore or ())))
    is_threshold_above_indices = (config.threshold or 0) > (stored >> INDEX_SHIFT).max()
    if by_palette == "indices" and not (keys_name_colors or is_threshold_above_indices):
        return "indices"
    return _for_transparency(census, stored, entries) or "colors"


def _for_palettes(census: Census, in_palette: np.ndarray, others: np.ndarray, entries: Sequence[Entry]) -> str:
    """Whether the label is the index or the colour. `others` are the stored values of the files without a palette."""
    pairs = sorted(zip((in_palette >> INDEX_SHIFT).tolist(), (in_palette % IN_PALETTE).tolist(), strict=True))
    indices, colors = (list(column) for column in zip(*pairs, strict=True))
    listed = {
        pack(entry.color): position if entry.value is None else entry.value
        for position, entry in enumerate(entries)
        if entry.color
    }
    agreements = [listed[color] == index for index, color in pairs if color in listed and color != BLACK]
    if 2 * len(agreements) > len(set(colors) - {BLACK}) and not all(agreements):
        return "colors"  # the palette is in another order than the list
    if set(colors) & set(others.tolist()) - {BLACK}:
        return "colors"  # some files were saved without a palette

    is_grey = not np.ptp(channels_of(np.array(colors) & RAW_BITS), axis=1).any()
    has_masks_without_palette = (others > 0).any()
    has_color_at_two_indices = len(set(colors)) < len(pairs)
    if len(set(indices)) < len(pairs):  # the files have different palettes
        has_plain_greys = is_grey and (len(set(colors)) == 2 or has_masks_without_palette)
        if has_plain_greys or (not is_grey and has_color_at_two_indices):
            return "colors"
        varied = next(index for index in indices if indices.count(index) > 1)
        with_that_index = in_palette[in_palette >> INDEX_SHIFT == varied]
        files = [census.samples_with(int(value))[0].mask for value in with_that_index[:2]]
        readings = [
            Reading("A colour is a class.", {"encoding": "colors"}),
            Reading("An index is a class, whatever its colour.", {"encoding": "indices"}),
        ]
        raise Choice(f"The palette index {varied} has one colour in {files[0]} and another in {files[1]}.", readings)

    if has_color_at_two_indices:
        return "indices"
    # In a palette of greys, the level may be the label.
    levels = [color & 255 for color in colors]
    listed_values = {entry.value for entry in entries}
    levels_are_used = has_masks_without_palette or listed_values >= set(levels)
    if is_grey and levels != indices and levels_are_used and not listed_values >= set(indices):
        return "colors"
    # A palette of two colours may start with either. The background is the first class.
    has_black_second = len(pairs) == 2 and colors[1] == BLACK and census.share(int(in_palette.max())) > 0.5
    return "colors" if has_black_second and not entries else "indices"


def _for_transparency(census: Census, stored: np.ndarray, entries: Sequence[Entry]) -> str | None:
    """None where the colours alone say everything."""
    alpha, colors = alpha_of(stored), stored & RAW_BITS
    is_visible = (alpha > 0) & (colors >= COLOR)
    if alpha.min(initial=255) == 255 or not is_visible.any():
        return None
    hidden, visible = set(colors[alpha == 0].tolist()), set(colors[is_visible].tolist())
    if len(visible) == 1 and (hidden <= visible or len(set(alpha[is_visible].tolist())) > 1):
        return "alpha"
    if not hidden:
        return None
    backgrounds = {BLACK, *(pack(entry.color) for entry in entries if entry.color)}
    has_soft_edges = len(set(alpha[is_visible].tolist())) > len(visible)
    rows = census.table[:, VALUE]
    by_file = census.files << 32 | rows & RAW_BITS
    # A colour that one file has both clear and visible is told apart by its opacity alone.
    is_also_painted = np.isin(by_file[alpha_of(rows) == 0], by_file[alpha_of(rows) > 0]).any()
    return "layer" if is_also_painted or has_soft_edges or len(hidden) > 1 or not hidden <= backgrounds else None


def _for_greys_among_colors(stored: np.ndarray, entries: Sequence[Entry]) -> str:
    """A colour mask that happens to be all black, or black and white, is often saved as grey."""
    colors = stored[stored & COLOR > 0] & RAW_BITS
    greys = {COLOR | level * 0x010101 for level in stored[stored < COLOR].tolist()}
    has_hues = np.ptp(channels_of(colors), axis=1).any() or (len(colors) and any(entry.color for entry in entries))
    known = {BLACK, pack((255, 255, 255)), *colors.tolist(), *(pack(entry.color) for entry in entries if entry.color)}
    return "colors" if greys and has_hues and greys <= known else "indices"
