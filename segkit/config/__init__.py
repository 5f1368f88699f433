"""Recipes: short YAML files that resolve to one checked, frozen `Config`."""

from segkit.config.recipes import (
    differences,
    dump_config,
    flatten,
    load_config,
    override,
    parse_config,
    shipped_recipes,
)
from segkit.core.schema import AugmentConfig, Config, DataConfig, LossConfig, ModelConfig, TestConfig, TrainConfig

__all__ = [
    "AugmentConfig",
    "Config",
    "DataConfig",
    "LossConfig",
    "ModelConfig",
    "TestConfig",
    "TrainConfig",
    "differences",
    "dump_config",
    "flatten",
    "load_config",
    "override",
    "parse_config",
    "shipped_recipes",
]
