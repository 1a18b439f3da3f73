"""Storing plain records from a fresh process."""

import subprocess
import sys

import datalayer
from tests.support.records import output_of, read, start_python


def test_a_disk_that_takes_no_more_is_an_error_and_harms_nothing(tmp_path):
    root = tmp_path / "storage"
    storage = datalayer.open_storage(root)
    storage.submit(range(10), "old", 1)
    before = sorted(root.rglob("*"))
    script = """
        import resource, sys, datalayer
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            datalayer.open_storage(sys.argv[1]).submit(range(100_000), "new", 1)
        except datalayer.StorageError as error:
            print(error)
    """
    assert "File too large" in output_of(start_python(script, root))
    assert sorted(root.rglob("*")) == before
    assert read(storage.fetch("old", 1)) == list(range(10))


def test_plain_records_load_no_table_library(tmp_path):
    root = tmp_path / "storage"
    script = (
        f"import sys, datalayer; datalayer.open_storage({str(root)!r}).submit([1], 'a', 1);"
        "assert not {'pandas', 'pyarrow', 'pyspark', 'datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert len(datalayer.open_storage(root).fetch("a", 1)) == 1
