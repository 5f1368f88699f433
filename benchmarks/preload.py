"""Imported once by the process that the sides are forked from. Start-up has a row of its own."""

import warnings

import peer

import segkit.evaluation
import segkit.training  # noqa: F401

with warnings.catch_warnings(action="ignore"):
    peer.activate()
