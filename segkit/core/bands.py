"""The bands of a model's input, and the statistics that ImageNet weights expect of them."""

from pydantic import BaseModel, ConfigDict, PositiveFloat

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Bands(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    names: tuple[str, ...] = ("red", "green", "blue")
    full_scale: PositiveFloat = 255
    """The pixel value that the model sees as 1."""
