"""Settings that are valid for Determined but cannot run here, such as population-based training.

Each is replaced by a placeholder, so that the rest of the file is checked as usual.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from master_config.errors import KeyPath, describe
from master_config.sections.base import Mistake
from master_config.sections.fields import as_word
from master_config.sections.masking import MASK, Secrets
from master_config.sections.searcher import OTHER_SEARCHERS, not_a_searcher, searcher_name
from master_config.values import thaw

OTHER_CHECKPOINT_TYPES = {
    "azure": ("account_url", "connection_string", "container", "credential"),
    "hdfs": ("hdfs_path", "hdfs_url", "user"),
}
WARM_START_KEYS = ("source_checkpoint_uuid", "source_trial_id")
_NOT_A_CLASS = re.compile(r"[^\s:]+\s.+|[^\s:]+\.(py|sh)|\.?/\S+|\.?:[\w.]+", re.DOTALL)
_ANY_LENGTH = {"batches": 1}


class Unsupported:
    """`settings` with placeholders, which must never be run, and the `reasons` for each placeholder."""

    def __init__(self, settings: Mapping[Any, Any]) -> None:
        self.settings: dict[Any, Any] = thaw(settings)
        self.reasons: list[Mistake] = []
        self._originals: dict[KeyPath, Any] = {}
        self._searcher()
        self._warm_start()
        self._entrypoint()
        self._checkpoints()
        self._slots()
        self._mixed_precision()

    def is_restored(self, dotted_key: str) -> bool:
        """Whether `restore` brings this key back, although it has no effect."""
        return (dotted_key.partition(".")[0],) in self._originals

    def restore(self, validated: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
        """Replace the placeholders by the original values, with secrets masked."""
        for key, value in self._originals.items():
            section: dict[Any, Any] = validated if len(key) == 1 else validated[str(key[0])]
            if value is None:
                section.pop(key[-1], None)
            else:
                section[key[-1]] = secrets.masked(value)
        return validated

    def _section(self, name: str) -> dict[Any, Any]:
        section = self.settings.get(name)
        return section if isinstance(section, dict) else {}

    def _searcher(self) -> None:
        searcher = self._section("searcher")
        if (name := searcher_name(searcher)) not in OTHER_SEARCHERS:
            return
        self._originals["searcher",] = searcher | {"name": name}
        searcher["name"] = "single"
        if searcher.get("max_length") is None and searcher.get("max_steps") is None:
            searcher["max_length"] = _ANY_LENGTH
        advice = "adaptive_asha searches the same ranges, and stops poor trials early."
        self.reasons.append((("searcher", "name"), f"{not_a_searcher(name)} {advice}"))

    def _warm_start(self) -> None:
        for key in WARM_START_KEYS:
            if (source := self._section("searcher").pop(key, None)) is not None:
                self._originals["searcher", key] = source
                advice = "Give the checkpoint's folder or URL as searcher.source_checkpoint instead."
                self.reasons.append((("searcher", key), f"only Determined's master knows this id. {advice}"))

    def _entrypoint(self) -> None:
        given = self.settings.get("entrypoint")
        is_command = isinstance(given, list) and given and all(isinstance(word, str | int) for word in given)
        if not is_command and not (isinstance(given, str) and _NOT_A_CLASS.fullmatch(given.strip())):
            return
        self._originals["entrypoint",], self.settings["entrypoint"] = given, "module:Class"
        expected = "only a trial class can run. Name it as module:Class, such as model_def:MnistTrial."
        self.reasons.append((("entrypoint",), f"found {describe(given)}, but {expected}"))

        # A script needs no batch size, and counts its length in a unit of its own.
        if self.settings.get("hyperparameters") is None:
            self.settings["hyperparameters"] = {}
        if "global_batch_size" not in (hyperparameters := self._section("hyperparameters")):
            self._originals["hyperparameters", "global_batch_size"] = None
            hyperparameters["global_batch_size"] = 2**31
        if isinstance(length := self._section("searcher").get("max_length"), int):
            self._originals["searcher", "max_length"] = length
            self._section("searcher")["max_length"] = _ANY_LENGTH

    def _checkpoints(self) -> None:
        storage = self._section("checkpoint_storage")
        if (name := as_word(storage.get("type"))) not in OTHER_CHECKPOINT_TYPES:
            return
        del storage["type"]
        self._originals["checkpoint_storage", "type"] = name
        for key in OTHER_CHECKPOINT_TYPES[name]:
            if (value := storage.pop(key, None)) is not None:
                is_secret = key in ("connection_string", "credential") or re.search("[?@]", str(value))
                self._originals["checkpoint_storage", key] = MASK if is_secret else value
        found = f"found {name!r}, but checkpoints can go to one of: shared_fs, s3, gcs."
        self.reasons.append((("checkpoint_storage", "type"), f"{found} Choose one of them."))

    def _slots(self) -> None:
        resources, key = self._section("resources"), ("resources", "slots_per_trial")
        if str(resources.get("slots_per_trial")) == "0":
            self._originals[key], resources["slots_per_trial"] = 0, 1
            self.reasons.append((key, "found 0, expected 1 or more. A slot is a process, and needs no GPU."))

    def _mixed_precision(self) -> None:
        key = ("optimizations", "mixed_precision")
        if (level := self._section("optimizations").get("mixed_precision")) and as_word(level) != "o0":
            advice = (
                "Remove it, and call keras.mixed_precision.set_global_policy in your trial, "
                "or with PyTorch context.experimental.use_amp()."
            )
            self.reasons.append((key, f"found {describe(level)}, but it would not be used. {advice}"))
