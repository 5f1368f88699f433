"""An image and its labels, as files."""

from dataclasses import dataclass, field

from segkit.data.custom.formats.annotations import Annotation


@dataclass
class Item:
    """An image, with what the keys give it."""

    image: str
    split: str | None
    label_files: list[str] = field(default_factory=list)
    annotations: list[Annotation] = field(default_factory=list)
    """Where the labels are shapes. Several are the work of several people."""
    expected: str = ""
    """Where its mask would be, if it has none."""
