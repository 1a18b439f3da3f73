"""A JSON Schema of the experiment file, for editors.

Pydantic's own would describe the validated objects. This describes what people type, from the same models.
It requires no section, since a template may hold any of them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from master_config.sections.base import Section
from master_config.sections.checkpoints import DATA_LAYER_SPELLINGS
from master_config.sections.environment import VARIABLES
from master_config.sections.experiment import ExperimentConfig
from master_config.sections.fields import FLAGS, Count, Flag, Natural, Number, SizeBytes, Whole
from master_config.sections.hyperparameters import FORMS
from master_config.sections.ignored import IGNORED_SECTIONS, IGNORED_WITHIN
from master_config.sections.length import Length
from master_config.sections.searcher import OTHER_SEARCHERS, SEARCHERS, TypedSearcher
from master_config.sections.storage_section import DEFAULT_TYPE
from master_config.sections.unsupported import OTHER_CHECKPOINT_TYPES, WARM_START_KEYS

Schema = dict[str, Any]

_TEXT = {"type": ["string", "number"]}
_NO_EFFECT = {"description": "Accepted from Determined's files. It has no effect here."}
_CANNOT_RUN = {"description": "Accepted from Determined's files, but `harness run` refuses it."}
# A tool that reads YAML 1.1 takes 1e-4 for text.
_NUMERAL = {"pattern": r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"}
_WHOLE = {"type": ["integer", "string"], **_NUMERAL}
_SCALARS: list[tuple[Any, Schema]] = [
    (Whole, _WHOLE),
    (Natural, _WHOLE | {"minimum": 0}),
    (Count, _WHOLE | {"minimum": 1}),
    (Number, {"type": ["number", "string"], **_NUMERAL}),
    (Flag, {"enum": [True, False, *FLAGS]}),
    (SizeBytes, _TEXT | {"description": "Bytes, or a size such as 50GB or 1.5 TiB."}),
    (Any, {}),
]
_DESCRIPTIONS = {
    "entrypoint": "The trial, as module:Class.",
    "hyperparameters": "The trial's own values, and global_batch_size.",
    "searcher": "Which trials run, for how long, and the metric that judges them.",
    "records_per_epoch": "The size of an epoch. The default is the length of the training set.",
    "min_validation_period": "How often to validate.",
    "min_checkpoint_period": "How often to write a checkpoint.",
    "checkpoint_policy": "Which validations also get a checkpoint.",
    "checkpoint_storage": "Where checkpoints go, and how many stay.",
    "max_restarts": "How often a trial starts again from its checkpoint after a rank fails.",
    "data": "The trial's own, from get_data_config().",
    "data_layer": "Where datasets are stored and cached.",
    "environment": "Its environment_variables are set for the run. Its other keys have no effect here.",
}


def experiment_schema() -> Schema:
    """The schema, as plain data."""
    period = {"anyOf": [_section(Length, dict.fromkeys(Length.model_fields, _of(Natural))), _of(Natural)]}
    searcher = {
        "name": _choice([*SEARCHERS, *OTHER_SEARCHERS]),
        "max_length": {"anyOf": [_of(Length), _of(Count)]},
        **dict.fromkeys(WARM_START_KEYS, _CANNOT_RUN),
    }
    special = {
        "entrypoint": {"type": ["string", "array"]},
        "hyperparameters": {
            "type": "object",
            "additionalProperties": {"$ref": "#/definitions/hyperparameter"},
        },
        "searcher": _section(TypedSearcher, searcher),
        "resources": _section(_hints(ExperimentConfig)["resources"], {"slots_per_trial": _of(Natural)}),
        "records_per_epoch": _of(Natural),
        "min_validation_period": period,
        "min_checkpoint_period": period,
        "data": {"type": "object"},
        "environment": {"properties": {VARIABLES: {"type": ["array", "object", "null"]}}},
        "data_layer": _place("data_layer"),
        "checkpoint_storage": _place("checkpoint_storage"),
    }
    root = _section(ExperimentConfig, special)
    keys = root["properties"]
    for name, ignored in IGNORED_WITHIN.items():
        keys[name]["properties"] = dict.fromkeys(ignored, _NO_EFFECT) | keys[name]["properties"]
    for name, text in _DESCRIPTIONS.items():
        keys[name] = {"description": text, **keys[name]}
    keys |= {name: _NO_EFFECT for name in IGNORED_SECTIONS if name not in keys}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Experiment file",
        **root,
        "definitions": {"hyperparameter": _hyperparameter()},
    }


def _hints(model: type[Section]) -> dict[str, Any]:
    hints = get_type_hints(model, include_extras=True)
    return {name: hints[name] for name in model.model_fields}


def _section(model: type[Section], special: Schema | None = None) -> Schema:
    special = special or {}
    keys = {name: _of(hint) for name, hint in _hints(model).items() if name not in special} | special
    optional = {name: _or_blank(schema) for name, schema in keys.items()}
    return {"type": "object", "properties": optional, "additionalProperties": False}


def _or_blank(schema: Schema) -> Schema:
    if kinds := schema.get("type"):
        return schema | {"type": [*([kinds] if isinstance(kinds, str) else kinds), "null"]}
    for keyword, blank in (("enum", None), ("anyOf", {"type": "null"})):
        if keyword in schema:
            return schema | {keyword: [*schema[keyword], blank]}
    return schema


def _of(hint: Any) -> Schema:
    for scalar, schema in _SCALARS:
        if hint == scalar:
            return schema
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Annotated, Union, UnionType):
        return _of(next(each for each in arguments if each is not NoneType))
    if origin is Literal:
        return _choice(arguments)
    if origin is tuple:
        return {"type": "array", "minItems": 1}
    return _section(hint) if issubclass(hint, Section) else _TEXT


def _choice(words: Iterable[str]) -> Schema:
    """The enum is what an editor offers, and the pattern lets any letter case pass."""
    words = list(words)
    any_case = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(words))
    return {"anyOf": [{"enum": words}, {"type": "string", "pattern": f"^({any_case.replace('_', '[_-]')})$"}]}


def _has_type(name: str) -> Schema:
    return {"type": "object", "properties": {"type": _choice([name])}, "required": ["type"]}


def _place(section: str) -> Schema:
    """The keys of all types. Which belong together can be told only after the layers are merged."""
    models = ExperimentConfig.model_fields[section].default.types
    keys = {key: schema for model in models.values() for key, schema in _section(model)["properties"].items()}
    names = list(models)
    if section == "checkpoint_storage":
        names += OTHER_CHECKPOINT_TYPES
        keys |= {other: keys[own] for other, own in DATA_LAYER_SPELLINGS.items()}
        keys |= {key: _CANNOT_RUN for others in OTHER_CHECKPOINT_TYPES.values() for key in others}
    keys["type"] = _or_blank(_choice(names)) | {"default": DEFAULT_TYPE}
    return {"type": "object", "properties": keys, "additionalProperties": False}


def _hyperparameter() -> Schema:
    schema: Schema = {"additionalProperties": {"$ref": "#/definitions/hyperparameter"}}
    for name, form in FORMS.items():
        schema = {"if": _has_type(name), "then": _section(form), "else": schema}
    return schema
