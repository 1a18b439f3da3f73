import errno
import fcntl

import pytest

from harness.base.folder_lock import locked
from harness.errors import UsageError


def test_a_folder_is_free_again_after_its_holder(tmp_path):
    with locked(tmp_path, 0), pytest.raises(UsageError, match="another run is using"), locked(tmp_path, 0):
        pass
    with locked(tmp_path, 0):
        pass


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks_gets_a_warning(tmp_path, monkeypatch, warnings_logged, code):
    def refuse(descriptor, operation):
        raise OSError(code, "no locks")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with locked(tmp_path, 0):
        assert "has no locks" in warnings_logged()[-1]
