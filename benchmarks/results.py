"""The figures of one run of the benchmark."""

import statistics
from dataclasses import dataclass, field


@dataclass
class Results:
    machine: str
    values: dict[str, dict[str, dict[str, list[float]]]] = field(default_factory=dict)
    """By measure, workload and loader: a value for each run."""
    settings: dict[str, dict[str, str]] = field(default_factory=dict)
    """By loader and workload: the fastest one."""
    shuffles: dict[str, str] = field(default_factory=dict)

    def add(self, measure: str, workload: str, loader: str, value: float) -> None:
        self.values.setdefault(measure, {}).setdefault(workload, {}).setdefault(loader, []).append(value)

    def describe(self, workload: str, loader: str, setting: str, shuffle: str) -> None:
        self.settings.setdefault(loader, {})[workload] = setting
        self.shuffles[loader] = shuffle

    def medians(self, measure: str, workload: str) -> dict[str, float]:
        by_loader = self.values.get(measure, {}).get(workload, {})
        return {loader: statistics.median(values) for loader, values in by_loader.items()}
