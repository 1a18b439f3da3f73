"""What is compared with what, and the targets. `measures` says what is timed."""

import itertools
from dataclasses import dataclass

_FIVE = ("small", "large", "jpeg", "tokens", "table")


@dataclass(frozen=True)
class Side:
    name: str
    loader: str
    """`module:class` in `loaders`."""
    files: str
    """Sides with the same value read the same files."""
    setting: str = ""

    @property
    def module(self) -> str:
        return f"benchmarks.targets.loaders.{self.loader.partition(':')[0]}"


@dataclass(frozen=True)
class Case:
    name: str
    measure: str
    workload: str
    ours: Side
    against: tuple[Side, ...] = ()
    """The fastest of them counts."""
    target: float | None = None
    """The least ratio of the two rates, or for a wait the most milliseconds."""
    share: float = 1.0
    """How much of the workload a build stores."""

    @property
    def is_wait(self) -> bool:
        return self.measure in ("first", "resume")


def _tuned(name: str, loader: str, files: str, *settings: str) -> tuple[Side, ...]:
    return tuple(Side(f"{name} ({setting})", loader, files, setting) for setting in settings)


NUMPY = Side("datalayer", "stored:Stored", "stored")
_TF_DATA = Side("datalayer, tf.data", "to_tf_data:ToTfData", "stored")
_STARTED = Side("datalayer, tf.data, started", "to_tf_data:Started", "stored")
_TORCH = Side("datalayer, PyTorch", "to_torch:ToTorch", "stored")
_SPLIT = Side("a split", "stored:Split", "stored")
_MIX, _WIDE_MIX = (Side(f"a mix of {n}", "stored:Mix", f"mix-{n}", str(n)) for n in (100, 1000))
_MAP_FIRST, _BATCH_FIRST = _tuned("a cast", "to_tf_data:Mapped", "stored", "map first", "batch first")
_ONE_WORKER, _TWO_WORKERS = _tuned("a slow factory", "stored:SlowFactory", "parts", "1 worker", "2 workers")

_TAKE = (Side("np.take", "take:Take", "source"),)
_ARROW = _tuned("Hugging Face", "hugging_face:HuggingFace", "arrow", "indices", "iterable")
_TFRECORD = _tuned("TFRecord", "tfrecord:TfRecord", "tfrecord", "serial", "parallel", "serial, unbuffered")
_WRITERS = (
    Side("Grain", "array_records:ArrayRecords", "grain"),
    Side("Hugging Face", "hugging_face:HuggingFace", "arrow", "indices"),
    Side("TFRecord", "tfrecord:TfRecord", "tfrecord", "serial"),
    Side("LitData", "lit_data:LitData", "litdata"),
    Side("Mosaic", "mosaic:Mosaic", "mosaic"),
)
_WAITS = (("numpy", NUMPY, 30), ("torch", _TORCH, 30), ("tfdata", _TF_DATA, 120))

_CASES = (
    Case("numpy-small", "read", "small", NUMPY, _TAKE, 0.9),
    Case("numpy-large", "read", "large", NUMPY, _TAKE, 1.1),
    Case("numpy-jpeg", "read", "jpeg", NUMPY, _ARROW, 1.5),
    Case("tfdata-jpeg", "read", "jpeg", _TF_DATA, _ARROW, 1),
    Case("tfdata-small", "read", "small", _TF_DATA, _TFRECORD, 10),
    *(
        Case(f"{view}-{workload}", "read", workload, side, (NUMPY,), 0.7)
        for (view, side), workload in itertools.product(
            (("split", _SPLIT), ("mix", _MIX)), ("small", "medium")
        )
    ),
    *(
        Case(f"{measure}-{consumer}-{workload}", measure, workload, side, (), most_ms)
        for measure, (consumer, side, most_ms), workload in itertools.product(
            ("first", "resume"), _WAITS, _FIVE
        )
    ),
    *(
        Case(f"build-{workload}", "build", workload, NUMPY, _WRITERS, 1.2, 0.5 if workload == "large" else 1)
        for workload in _FIVE
    ),
    Case("workers", "build", "tokens", _TWO_WORKERS, (_ONE_WORKER,), 1.8, share=0.25),
    # These have no target, but the manual's advice rests on them.
    Case("numpy-table", "read", "table", NUMPY, _TAKE),
    Case("tfdata-large", "read", "large", _TF_DATA, _TFRECORD),
    Case("tfdata-started", "first", "small", _STARTED),
    Case("map-first", "read", "small", _MAP_FIRST, (_BATCH_FIRST,)),
    Case("wide-mix", "read", "medium", _WIDE_MIX, (NUMPY,)),
)
CASES = {case.name: case for case in _CASES}
