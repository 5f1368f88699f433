"""Draw the tutorial's dataset: made-up aerial photos of villages, with their masks.

    python tools/draw_villages.py FOLDER [--count 60]

FOLDER gets `villages/` (images, masks and a class list) and `new-photos/` (three images without masks).
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

HEIGHT, WIDTH = 240, 320
MASK_COLORS = {
    "field": (200, 215, 120),
    "water": (40, 120, 235),
    "road": (90, 90, 100),
    "house": (235, 60, 50),
    "tree": (10, 130, 60),
}
FIELD, WATER, ROAD, HOUSE, TREE = range(len(MASK_COLORS))
# What each looks like in a photo. Some roofs are as grey as a road, and some crops as dark as a tree.
CROPS = [(126, 148, 78), (168, 160, 98), (88, 122, 64), (146, 124, 88), (70, 100, 56)]
ROOFS = [(170, 86, 62), (140, 72, 58), (132, 130, 128), (196, 190, 178)]
RIVER, ASPHALT, LEAVES = (58, 94, 108), (140, 136, 130), (52, 88, 46)


class Village:
    """A photo and its mask of class indices, drawn from the ground up."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.photo = np.zeros((HEIGHT, WIDTH, 3))
        self.mask = np.full((HEIGHT, WIDTH), FIELD, np.uint8)
        self._draw_fields()
        self._draw_band(WATER, RIVER, width=int(self.rng.integers(14, 34)), bend=60)
        for _ in range(2):
            road = self._draw_band(ROAD, ASPHALT, width=int(self.rng.integers(8, 13)), bend=25)
            for _ in range(14):
                self._draw_house_beside(road)
        for _ in range(9):
            self._draw_trees()
        self.photo *= self.rng.uniform(0.85, 1.2) + 0.03 * self._noise(60) + 0.03 * self._noise(1)

    def _noise(self, grain: int) -> np.ndarray:
        """[H,W,1], with blobs about `grain` pixels wide."""
        coarse = self.rng.normal(size=(HEIGHT // grain + 1, WIDTH // grain + 1))
        return cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)[..., None]

    def _point(self) -> np.ndarray:
        return self.rng.uniform(0, (WIDTH, HEIGHT))

    def _paint(self, region: np.ndarray, label: int, color: np.ndarray, casts_shadow: bool = False) -> None:
        if casts_shadow:
            self.photo[np.roll(region, (3, 3), (0, 1)) > 0] *= 0.65
        self.photo = np.where(region[..., None] > 0, color, self.photo)
        self.mask[region > 0] = label

    def _draw_fields(self) -> None:
        y, x = np.indices((HEIGHT, WIDTH))
        distances = [np.hypot(x - centre[0], y - centre[1]) for centre in (self._point() for _ in range(9))]
        nearest = np.argmin(distances, 0)
        for number in range(len(distances)):
            angle = self.rng.uniform(0, np.pi)
            furrows = np.sin(1.3 * (x * np.cos(angle) + y * np.sin(angle)))[..., None]
            self._paint(nearest == number, FIELD, self.rng.choice(CROPS) * (1 + 0.05 * furrows))

    def _draw_band(self, label: int, color: tuple[int, int, int], width: int, bend: int) -> np.ndarray:
        """A river or road right across the photo. Returns the points of its centre line."""
        angle = self.rng.uniform(0, np.pi)
        along, across = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
        steps = np.linspace(-WIDTH, WIDTH, 160)[:, None]
        offsets = bend * np.sin(steps / 80 + self.rng.uniform(0, 2 * np.pi))
        line = (self._point() + (WIDTH / 2, HEIGHT / 2)) / 2 + steps * along + offsets * across
        region = cv2.polylines(np.zeros_like(self.mask), [line.astype(np.int32)], False, 1, width)
        self._paint(region, label, color * (1 + 0.03 * self._noise(8)))
        return line

    def _draw_house_beside(self, road: np.ndarray) -> None:
        place = self.rng.integers(len(road) - 1)
        dx, dy = road[place + 1] - road[place]
        centre = road[place] + self.rng.choice([-22, 22]) * np.array([-dy, dx]) / np.hypot(dx, dy)
        sides = self.rng.uniform((20, 14), (34, 22)).tolist()
        corners = cv2.boxPoints((centre, sides, np.degrees(np.arctan2(dy, dx))))
        region = cv2.fillPoly(np.zeros_like(self.mask), [corners.astype(np.int32)], 1)
        if (self.mask[region > 0] == FIELD).all():
            y, x = np.indices((HEIGHT, WIDTH))
            is_sunny_side = (x - centre[0]) * dy > (y - centre[1]) * dx
            light = np.where(is_sunny_side, 1.1, 0.85)[..., None]
            self._paint(region, HOUSE, self.rng.choice(ROOFS) * light, casts_shadow=True)

    def _draw_trees(self) -> None:
        region, centre = np.zeros_like(self.mask), self._point()
        for offset in self.rng.normal(0, 8, (self.rng.integers(1, 6), 2)):
            cv2.circle(region, (centre + offset).astype(int).tolist(), int(self.rng.integers(6, 12)), 1, cv2.FILLED)
        if not (self.mask[region > 0] == HOUSE).any():
            self._paint(region, TREE, LEAVES * (1 + 0.18 * self._noise(3)), casts_shadow=True)

    def image(self) -> np.ndarray:
        return cv2.GaussianBlur(self.photo, (0, 0), 0.6).clip(0, 255).astype(np.uint8)

    def color_mask(self) -> np.ndarray:
        return np.array(list(MASK_COLORS.values()), np.uint8)[self.mask]


def draw_villages(folder: Path, count: int = 60) -> None:
    images, masks, new = folder / "villages/images", folder / "villages/masks", folder / "new-photos"
    for subfolder in (images, masks, new):
        subfolder.mkdir(parents=True)
    for number in range(count):
        village = Village(number)
        Image.fromarray(village.image()).save(images / f"{number:03}.jpg", quality=92)
        Image.fromarray(village.color_mask()).save(masks / f"{number:03}.png")
    lines = [f"{name},{red},{green},{blue}\n" for name, (red, green, blue) in MASK_COLORS.items()]
    (folder / "villages/classes.txt").write_text("".join(lines))
    for number, name in enumerate("abc"):
        Image.fromarray(Village(count + number).image()).save(new / f"{name}.jpg", quality=92)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Draw made-up aerial photos of villages, with their masks.")
    parser.add_argument("folder", type=Path, help="gets villages/ and new-photos/")
    parser.add_argument("--count", type=int, default=60, help="of labelled images (default: 60)")
    arguments = parser.parse_args()
    try:
        draw_villages(arguments.folder, arguments.count)
    except FileExistsError as error:
        parser.error(f"{error.filename} exists already. Give another folder.")
