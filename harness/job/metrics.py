"""A trial's `metrics.jsonl`, and metrics as a line of text."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from harness.errors import HarnessError

# A value is a number, or nested lists of numbers (a score for each class, say).
Metrics = dict[str, Any]
Kind = Literal["training", "validation"]


class MetricsWriter:
    """Appends one JSON object a line. Each line is on its way to the disk when `write` returns."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def write(self, kind: Kind, batches: int, records: int, metrics: Metrics) -> None:
        values = to_strict_json(metrics)
        line = json.dumps({"kind": kind, "batches": batches, "records": records, "metrics": values})
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(line + "\n")
        except OSError as error:
            raise HarnessError(
                f"cannot write {self._path}: {error.strerror}. Check that folder, or choose another --output."
            ) from None


def format_metrics(metrics: Mapping[str, Any]) -> str:
    """The single-number metrics as `name=value` pairs."""
    numbers = ((name, value) for name, value in metrics.items() if isinstance(value, int | float))
    return "  ".join(f"{name}={value:.6g}" for name, value in numbers)


def weighted_mean(first: Any, first_batches: int, second: Any, second_batches: int) -> Any:
    """The metrics, or one metric, over two stretches of training."""
    if isinstance(first, dict) and isinstance(second, dict):
        shared = first.keys() & second.keys()
        means = {key: weighted_mean(first[key], first_batches, second[key], second_batches) for key in shared}
        return first | second | means
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return [
            weighted_mean(a, first_batches, b, second_batches) for a, b in zip(first, second, strict=True)
        ]
    if isinstance(first, int | float) and isinstance(second, int | float):
        return (first * first_batches + second * second_batches) / (first_batches + second_batches)
    return second


def to_strict_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: to_strict_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return [to_strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        # JSON has no such numbers. Python's float() and JavaScript's Number() both read these strings.
        return json.dumps(value)
    return value


def from_strict_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: from_strict_json(item) for name, item in value.items()}
    if isinstance(value, list):
        return [from_strict_json(item) for item in value]
    return float(value) if value in ("NaN", "Infinity", "-Infinity") else value
