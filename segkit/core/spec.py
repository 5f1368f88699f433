"""What a stored model is, apart from how it was trained."""

from typing import Any, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt, field_validator

from segkit.core.bands import Bands
from segkit.core.conversion import Conversion, conversion_for
from segkit.core.errors import InputError
from segkit.core.labels import LabelSpace
from segkit.core.schema import Config, ModelConfig, Scale, Section, TestConfig
from segkit.core.value_stats import value_stats


class ModelSpec(Section):
    """All that it takes to rebuild a model and apply it to an image. A new training key does not change it."""

    architecture: ModelConfig
    labels: LabelSpace
    bands: Bands = Bands()
    protocol: TestConfig = TestConfig()
    zoom: Scale = 1.0
    """Images are resized by this factor before the model sees them."""
    sided: bool = False
    """Some classes are told apart by their side, so a mirrored image would get them wrong."""
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """The typical height and width of the training images."""
    ground_resolution: PositiveFloat | None = None
    """Of the training images, in metres a pixel."""

    @classmethod
    def of(cls, config: Config, labels: LabelSpace, **from_data: Any) -> Self:
        return cls(
            architecture=config.model,
            labels=labels,
            protocol=config.test,
            zoom=config.data.zoom,
            sided=bool(config.augment.sided),
            **from_data,
        )

    @field_validator("architecture")
    @classmethod
    def _without_pretrained(cls, architecture: ModelConfig) -> ModelConfig:
        """Opening a model must never start a download, or read another file."""
        return architecture.model_copy(update={"pretrained": False})

    def require_usable_threshold(self) -> None:
        if self.protocol.threshold is not None and self.labels.positive is None:
            raise InputError(f"test.threshold is for two classes, and there are {len(self.labels)}. Leave it out.")

    def conversion_for(
        self, pixels: np.ndarray, name: object = "The image", valid: np.ndarray | None = None
    ) -> Conversion:
        """What fits an image to this model, judged by its stored `pixels` or a sample of them. Or a refusal."""
        count = pixels.shape[2]
        if count > 16 and count not in self.bands.stored_counts and len(pixels) in self.bands.stored_counts:
            raise InputError(f"{name} has shape {pixels.shape}, so {count} bands. Give an array as [H,W,bands].")
        return conversion_for(
            self.bands, value_stats(pixels, valid), name, self.protocol.bands, self.protocol.value_range
        )

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"architecture": {"pretrained"}})
