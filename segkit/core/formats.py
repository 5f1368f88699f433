"""The version of what segkit stores, and the migrations from earlier versions. No other module knows those."""

from typing import Any

from segkit.core.errors import InputError

FORMAT_VERSION = 2
"""Of a model's card, and of a run's folder."""

Tree = dict[str, Any]


def from_a_later_segkit(source: object, evidence: str) -> InputError:
    return InputError(f"{source} has {evidence}, from a later segkit. Upgrade segkit to open it.")


def require_known_version(version: int, source: object, latest: int = FORMAT_VERSION) -> None:
    if version > latest:
        raise from_a_later_segkit(source, f"format {version}")


def migrate_config(config: Tree, version: int) -> Tree:
    """A stored training config, with the keys that make it mean today what it meant then."""
    data = config.get("data")
    if version == 1 and isinstance(data, dict) and data.get("format") == "custom":
        # Only a file's first page was read, whole, with no coordinates. A new run from this config looks again.
        plain = {"pages": "first", "window": 0, "georeferenced": False}
        inferred = {key: f"was {value}" for key, value in plain.items()}
        # COCO's objects were drawn in the file's order.
        return config | {"data": {"overlap": "later", **plain, "inferred": inferred, **data}}
    return config


def migrate_card(card: Tree, version: int) -> Tree:
    if version > 1:
        return card
    # Format 1 had no spec: a model was described by its whole training config.
    config = migrate_config(card["config"], version)
    spec = {
        "architecture": config["model"],
        "labels": card["labels"],
        "bands": {"divides_by_256": True},
        "protocol": config["test"],
        "zoom": config["data"]["zoom"],
        "sided": bool(config["augment"].get("sided")),
    }
    return {"spec": spec, "config": config, "held_out": card["held_out"]}
