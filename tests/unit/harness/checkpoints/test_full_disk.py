import errno
import os
import shutil

import pytest

from datalayer.errors import StorageError
from harness.checkpoints.full_disk import explain_full_disk


def while_closing(error):
    outer = ValueError("Can't close the ZIP file")
    outer.__context__ = error
    return outer


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.EDQUOT, os.strerror(errno.EDQUOT)),
        RuntimeError("{{function_node SaveV2}} model.ckpt; No space left on device\n [Op:SaveV2]"),
        shutil.Error([("a", "b", "[Errno 28] No space left on device")]),
        while_closing(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))),
    ],
)
def test_a_full_disk_is_one_line_whoever_reports_it(tmp_path, error):
    with (
        pytest.raises(StorageError, match="Cannot write weights") as caught,
        explain_full_disk("weights", tmp_path),
    ):
        raise error
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "error", [FileNotFoundError(errno.ENOENT, "vocabulary"), OSError("mine"), KeyError()]
)
def test_any_other_error_is_left_as_it_is(tmp_path, error):
    with pytest.raises(type(error)), explain_full_disk("weights", tmp_path):
        raise error
