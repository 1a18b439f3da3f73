"""A storage in a temporary folder."""

import pytest

import datalayer


@pytest.fixture
def root(tmp_path):
    return tmp_path / "storage"


@pytest.fixture
def storage(root):
    return datalayer.open_storage(root)
