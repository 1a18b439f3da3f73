"""Settings for a local Spark whose jobs are too short to repay a JVM's tuning."""

import shutil
from importlib.util import find_spec

from tests.support.requirements import require

_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


def spark_variables(master):
    require(find_spec("pyspark") and shutil.which("java"), "install Java and the spark extra")
    options = f"--master {master} --conf spark.ui.enabled=false --driver-java-options '{_JVM}'"
    return {"PYSPARK_SUBMIT_ARGS": f"{options} pyspark-shell"}
