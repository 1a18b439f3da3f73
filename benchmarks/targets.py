"""The ratios that datalayer aims for, each between two medians of one run."""

from dataclasses import dataclass

from benchmarks import loaders
from benchmarks.results import Results

HARNESS, PLAIN_FIT = "harness run", "model.fit"
_MOST_SIZE = 1.03


@dataclass(frozen=True)
class Target:
    title: str
    measure: str
    workload: str
    least: float
    ours: str = loaders.OURS.name
    against: str | None = None
    """None for the fastest peer."""


@dataclass(frozen=True)
class Verdict:
    title: str
    against: str
    target: str
    ratio: float
    met: bool


_WINDOWED, _PLAIN = loaders.WINDOWED.name, loaders.PLAIN.name
_TARGETS = (
    Target("small, tf.data", "warm", "small", 8),
    Target("small, tf.data, 1 MiB shards", "warm", "small", 8, loaders.MANY_SHARDS.name),
    Target("large, tf.data", "warm", "large", 4),
    *(Target(f"{name}, tf.data", "warm", name, 3) for name in ("jpeg", "tokens", "table")),
    Target("small, map then batch", "warm", "small", 1.5, loaders.MAPPED.name, loaders.PEER_MAPPED.name),
    Target("small, NumPy", "warm", "small", 0.5, loaders.NUMPY.name, loaders.TAKE.name),
    Target("large, NumPy", "warm", "large", 0.85, loaders.NUMPY.name, loaders.TAKE.name),
    Target("large, cold, windowed", "cold", "large", 0.7, _WINDOWED, _PLAIN),
    Target("large, from a bucket, windowed", "bucket", "large", 0.7, _WINDOWED, _PLAIN),
    *(Target(f"{name}, build", "build", name, 1) for name in loaders.ALL),
    *(
        Target(f"{name}, build in two parts", "build", name, 1.6, loaders.TWO_PARTS.name)
        for name in loaders.ALL
    ),
    Target("training steps", "training", "small", 0.95, HARNESS, PLAIN_FIT),
)


def verdicts(results: Results) -> list[Verdict]:
    """For the targets whose two sides were measured."""
    found = []
    for target in _TARGETS:
        medians = results.medians(target.measure, target.workload)
        peers = [name for name, entry in loaders.LOADERS.items() if entry.is_peer and name in medians]
        against = target.against or max(peers, key=medians.__getitem__, default="")
        if target.ours in medians and against in medians:
            ratio = medians[target.ours] / medians[against]
            found.append(Verdict(target.title, against, f"{target.least:g}", ratio, ratio >= target.least))
    sizes = [results.medians("size", name).get(loaders.OURS.name) for name in loaders.ALL]
    if largest := max(filter(None, sizes), default=None):
        title = "size on disk, worst workload"
        found.append(Verdict(title, "raw bytes", f"at most {_MOST_SIZE}", largest, largest <= _MOST_SIZE))
    return found
