"""What the raw values of a user's masks look like, taken together: grey or colour, two-class, or noise."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from segkit.data.survey import Usage
from segkit.errors import InputError
from segkit.labels import COLOR, MAX_CLASSES, unpack

WIDE_STEP = 8
THIN = 3
"""A value whose runs are shorter than this, on average, occurs only along edges or as speckle."""


@dataclass(frozen=True)
class MaskValues:
    usage: dict[int, Usage]

    def as_levels(self) -> "MaskValues":
        """With grey colours as their levels, if there is no other colour."""
        if any(len(set(unpack(value))) > 1 for value in self.colors()):
            return self
        levels: dict[int, Usage] = {}
        for value, usage in self.usage.items():
            levels.setdefault(value & 255 if value >= COLOR else value, Usage()).add(usage)
        return MaskValues(levels)

    def sorted(self) -> list[int]:
        return sorted(self.usage)

    def colors(self) -> list[int]:
        return [value for value in self.sorted() if value >= COLOR]

    def evenly_spaced(self) -> bool:
        """Such as 0, 85, 170, or 0, 127, 255: classes spread out so that they can be seen."""
        steps = self._steps()
        return bool(steps) and max(steps) - min(steps) <= (min(steps) > WIDE_STEP)

    def is_ladder(self) -> bool:
        """Consecutive or far apart, and so one for each name of a list. 0, 1, 7 is rather 0 and 1 with a slip."""
        steps = self._steps()
        return bool(steps) and (max(steps) == 1 or min(steps) > WIDE_STEP)

    def _steps(self) -> list[int]:
        return [] if self.colors() else [later - earlier for earlier, later in pairwise(self.sorted())]

    def is_blurred_pair(self) -> bool:
        """Black and white with JPEG's ripple, and not classes 0, 1, 2... with 255 to ignore."""
        values = self.sorted()
        if not values or values[-1] > 255 or values[-1] < 224 or values[0] > 31:
            return False
        if self._jpeg():
            return self._share([value for value in values if 64 <= value < 192]) < 0.001
        return not any(32 <= value < 224 for value in values) and sum(value >= 224 for value in values) > 2

    def refuse_noise(self, unexplained: list[int]) -> None:
        """Raise if these values are what smoothing or lossy compression leaves, and not classes."""
        thin = [value for value in unexplained if self.usage[value].pixels < THIN * self.usage[value].runs]
        is_fringe = len(thin) >= max(5, len(self.usage) / 2) and (self._share(thin) < 0.3 or len(thin) > MAX_CLASSES)
        if jpeg := self._jpeg():
            cause, file = "JPEG noise", jpeg
        elif is_fringe:
            cause, file = "anti-aliased edges or JPEG noise", self.usage[thin[0]].examples[0][0]
        else:
            return
        raise InputError(
            f"The masks hold {len(self.usage):,} different values, which come from {cause} and are not classes; see "
            f"{file}. Export them as PNG without smoothing, and resize them only by nearest neighbour. If there are "
            "just two classes, set data.threshold=128."
        )

    def _jpeg(self) -> str | None:
        files = (file for usage in self.usage.values() for file, _ in usage.examples)
        return next((file for file in files if Path(file).suffix.lower() in (".jpg", ".jpeg")), None)

    def _share(self, values: list[int]) -> float:
        return sum(self.usage[value].pixels for value in values) / sum(usage.pixels for usage in self.usage.values())
