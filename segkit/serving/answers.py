"""What the server says about its model, and about an uploaded image."""

import base64
import threading
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from segkit.core.counting import class_areas
from segkit.core.errors import InputError
from segkit.core.resize import resize_mask
from segkit.inference.opening import FittedSource
from segkit.inference.predictor import Predictor
from segkit.io.image_encoding import encode_jpeg, encode_png
from segkit.io.provenance import Origin, encode_with_origin
from segkit.serving.uploads import MAX_UPLOAD_BYTES, Upload, decode
from segkit.views.attention import heat_map
from segkit.views.drawing import shrink

Json = dict[str, Any]

PREVIEW_SIDE = 2048
"""A phone's browser cannot draw on a much larger canvas."""


@dataclass(frozen=True)
class _Prediction:
    fitted: FittedSource
    mask: np.ndarray
    confidence: np.ndarray
    notes: list[str]


class ServedModel:
    """Each method takes the bytes of an image file. Nothing is kept from one request to the next."""

    def __init__(self, predictor: Predictor, name: str) -> None:
        self.predictor, self.name, self.labels = predictor, name, predictor.labels
        # One image at a time: a model already uses every core, and only one is then held decoded.
        self._turn = threading.Lock()

    def describe(self) -> Json:
        labels = self.labels
        return {
            "name": self.name,
            "architecture": str(self.predictor.spec.architecture),
            "classes": [
                {"name": name, "color": color} for name, color in zip(labels.names, labels.colors, strict=True)
            ],
            "background": labels.background,
            "max_upload_bytes": MAX_UPLOAD_BYTES,
        }

    def mask(self, content: bytes) -> bytes:
        with self._turn:
            return self._as_png(self.predictor.classes(decode(content).source))

    def predict(self, content: bytes) -> Json:
        with self._turn:
            prediction = self._predict(decode(content))
            return self._summary(prediction) | {"confidence": _base64(encode_png(prediction.confidence))}

    def view(self, content: bytes) -> Json:
        """For the page. It gets numbers as plain bytes, since some browsers add noise to what is read from a canvas."""
        with self._turn:
            upload = decode(content)
            prediction = self._predict(upload)
            whole = prediction.fitted.conversion.picture(upload.source.pixels)
            picture, classes = shrink(whole, prediction.mask, PREVIEW_SIDE)
            height, width = classes.shape
            preview = {
                "width": width,
                "height": height,
                "picture": _base64(encode_jpeg(picture)),
                "caption": self.predictor.spec.bands.stretch(),
                "classes": _deflated(classes),
                "confidence": _deflated(resize_mask(prediction.confidence, (height, width))),
            }
            return self._summary(prediction) | {"preview": preview}

    def attention(self, content: bytes, x: int, y: int) -> Json:
        with self._turn:
            source = decode(content).source
            height, width = source.shape
            if not (0 <= x < width and 0 <= y < height):
                raise InputError(
                    f"The pixel is outside the image. Give x from 0 to {width - 1}, and y to {height - 1}."
                )
            attention = self.predictor.attention(source.pixels, x, y)
        height, width = attention.image.shape[:2]
        box = {"left": x - attention.at[0], "top": y - attention.at[1], "width": width, "height": height}
        return {"box": box, "maps": [_as_json(name, weights) for name, weights in attention.maps.items()]}

    def _predict(self, upload: Upload) -> _Prediction:
        fitted = FittedSource.of(upload.source, self.predictor.spec)
        rescale = self.predictor.choose_rescale(upload.source)
        mask, confidence = map(np.asarray, self.predictor.predict_with_confidence(upload.source, rescale))
        notes = [note for note in (upload.note, fitted.conversion.note, rescale.reason) if note]
        return _Prediction(fitted, mask, confidence, notes)

    def _summary(self, prediction: _Prediction) -> Json:
        height, width = prediction.mask.shape
        areas = class_areas(prediction.mask)[: len(self.labels)].tolist()
        total = max(sum(areas), 1)
        rows = zip(self.labels.names, areas, strict=True)
        return {
            "width": width,
            "height": height,
            "classes": [{"name": name, "pixels": pixels, "share": pixels / total} for name, pixels in rows],
            "notes": prediction.notes,
            "mask": _base64(self._as_png(prediction.mask)),
        }

    def _as_png(self, mask: np.ndarray) -> bytes:
        """Marked as a prediction, so that it never passes for a person's label if it ends up in a dataset."""
        return encode_with_origin(mask, Origin("masks").with_classes(self.labels))[0]


def _as_json(name: str, weights: np.ndarray) -> Json:
    found: Json = {"name": name, "weights": weights.tolist()}
    if weights.ndim == 2:
        heat = heat_map(name, weights)
        found |= {"picture": _base64(encode_png(heat.pixels)), "low": heat.low, "high": heat.high, "ramp": heat.ramp}
    return found


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _deflated(values: np.ndarray) -> str:
    return _base64(zlib.compress(values.tobytes(), level=1))
