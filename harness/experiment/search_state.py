"""`search.json`: what an adaptive search was told, in order. It is written before anything acts on it."""

import json

from datalayer.stores.base import Store
from harness.errors import HarnessError, UsageError
from harness.experiment.output import Output
from harness.job.spec import TrialResult
from harness.search.searcher import Search
from master_config import ExperimentConfig

_NAME = "search.json"
_FORMAT = 1


class SearchState:
    """The searcher, and the latest result of each trial that has one.

    Other searches save nothing. Their trials do not depend on each other, so each `result.json` is enough.
    """

    def __init__(self, config: ExperimentConfig, output: Output) -> None:
        self._config, self._output = config, output
        self._stores = output.stores if config.searcher and config.searcher.is_adaptive else ()
        self.search = Search(config)
        self.results: dict[int, TrialResult] = {}
        self._restore()
        self.search.retry_failed()
        self.save()

    def save(self) -> None:
        if not self._stores:
            return
        content = {
            "format": _FORMAT,
            "run_id": self._output.run_id,
            "reports": self.search.state(),
            "results": {trial_id: result.to_dict() for trial_id, result in self.results.items()},
        }
        data = json.dumps(content).encode()
        for store in self._stores:
            store.write(_NAME, data)

    def _restore(self) -> None:
        """A kill between the two writes leaves one copy a report short, and either may have been lost."""
        copies = [copy for store in self._stores if (copy := self._read(store))]
        if copies:
            self.search, self.results = max(copies, key=lambda copy: len(copy[0].state()))
        elif self._stores and self._output.has_trials:
            # Told from the start again, it would take the metrics of later rungs for those of the first.
            raise UsageError(
                f"{self._output.folder / _NAME} should say how far this search has got, but is missing or "
                "damaged. Restore it, or start anew with another --output."
            )

    def _read(self, store: Store) -> tuple[Search, dict[int, TrialResult]] | None:
        try:
            content = json.loads(store.read(_NAME) or b"")
            if content["run_id"] != self._output.run_id:
                return None
            if content["format"] == _FORMAT:
                results = {int(key): TrialResult.from_dict(each) for key, each in content["results"].items()}
                return Search(self._config, content["reports"]), results
        except (ValueError, KeyError, TypeError, AttributeError, HarnessError):
            return None
        raise UsageError(
            f"{store.locate(_NAME)} has format {content['format']}, but this release reads format {_FORMAT}. "
            "Upgrade the harness."
        )
