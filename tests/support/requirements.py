"""Tests that need something which a developer's machine may lack."""

import importlib.util
import os

import pytest


def require(condition, why):
    """Skip the test unless `condition` holds. CI installs everything, so there it fails instead."""
    if condition:
        return
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(f"CI lacks a dependency: {why}", pytrace=False)
    pytest.skip(why)


def require_horovod():
    require(importlib.util.find_spec("horovod"), "run `harness install-horovod`")
