"""What a trial's storage knows of the experiment, with the secrets masked when it is pickled."""

from dataclasses import dataclass, field, fields
from multiprocessing.reduction import ForkingPickler
from typing import Any

from datalayer.revisions.settings import Scope, Settings
from master_config.sections.masking import Secrets


@dataclass(frozen=True)
class TrialScope(Scope):
    """A scope's values only tell revisions apart, so a pickled one works with its secrets masked."""

    secrets: Secrets = field(kw_only=True)

    def __deepcopy__(self, memo: Any) -> "TrialScope":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        settings = Settings(self.secrets.masked(self.settings.view()))
        return self._as_scope(settings=settings, getters=self.secrets.masked(self.getters))

    def _reduce_for_worker(self) -> tuple[Any, ...]:
        return self._as_scope()

    def _as_scope(self, **changed: Any) -> tuple[Any, ...]:
        return Scope, tuple(changed.get(each.name, getattr(self, each.name)) for each in fields(Scope))


ForkingPickler.register(TrialScope, TrialScope._reduce_for_worker)
