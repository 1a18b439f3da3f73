"""What an install without extras must do. `.ci/check-install` runs this in one, where there is no pytest."""

import importlib.metadata
import importlib.util
import subprocess
import sys
import sysconfig
from pathlib import Path

SOURCE = Path(sys.argv[1])
SITE = Path(sysconfig.get_path("purelib"))
PACKAGES = ("datalayer", "harness", "master_config")


def run(program, *arguments, status=0):
    command = [Path(sys.executable).with_name(program), *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=120)
    assert done.returncode == status, (arguments, done.returncode, done.stdout)
    assert program == "python" or "Traceback" not in done.stdout, done.stdout
    return done.stdout


def python(code, status=0):
    return run(
        "python", "-c", f"import datalayer; storage = datalayer.open_storage('d')\n{code}", status=status
    )


def files_in(root):
    paths = (path for package in PACKAGES for path in (root / package).rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix() for path in paths if "__pycache__" not in path.parts}


def check_every_file_is_shipped():
    assert files_in(SITE) == files_in(SOURCE), files_in(SITE) ^ files_in(SOURCE)
    assert all((SITE / package / "py.typed").exists() for package in PACKAGES)
    assert Path(python("print(datalayer.__file__)").strip()).is_relative_to(SITE)


def check_nothing_heavy_came_along():
    heavy = ("tensorflow", "keras", "horovod", "torch", "boto3", "google", "pyarrow", "pyspark", "PIL")
    assert not any(map(importlib.util.find_spec, heavy))


def check_the_library_and_the_commands_work():
    order = python("print(*storage.submit(range(50), 'n', 'v1').stream(shuffle=True))").splitlines()[-1]
    assert sorted(map(int, order.split())) == list(range(50))
    assert "record 4" in run("datalayer", "show", "d", "n", "v1")
    for program in ("datalayer", "harness"):
        assert run(program, "--version").split() == [program, importlib.metadata.version("datalayer")]
        assert "usage:" in run(program, "--help")
    run("harness", "init", "trial")
    assert "SpiralTrial" in run("harness", "config", "trial/const.yaml")


def check_each_missing_extra_is_named():
    errors = [
        ("tensorflow", python("storage.fetch('n', 'v1').stream().to_tf_dataset()", status=1)),
        ("tensorflow", python("import harness.keras", status=1)),
        ("torch", python("storage.fetch('n', 'v1').stream().to_torch()", status=1)),
        ("estimator", python("import harness.estimator", status=1)),
        ("tensorflow", run("harness", "run", "trial/const.yaml", status=1)),
        ("tensorflow", run("harness", "prepare", "trial/const.yaml", status=1)),
        ("tensorflow", run("harness", "install-horovod", status=1)),
        ("spark", run("harness", "run", "trial/const.yaml", "--spark", status=2)),
        ("s3", run("datalayer", "ls", "s3://bucket", "--endpoint-url", "http://127.0.0.1:9", status=1)),
        ("gcs", run("datalayer", "ls", "gs://bucket", "--endpoint-url", "http://127.0.0.1:9", status=1)),
        ("images", run("datalayer", "show", "d", "n", "v1", "--png", "n.png", status=1)),
    ]
    offered = importlib.metadata.metadata("datalayer").get_all("Provides-Extra")
    for extra, output in errors:
        assert extra in offered and f"[{extra}] extra" in output, (extra, output)


check_every_file_is_shipped()
check_nothing_heavy_came_along()
check_the_library_and_the_commands_work()
check_each_missing_extra_is_named()
print("The base install works, and names each extra that it lacks.")
