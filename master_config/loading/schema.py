"""A JSON Schema of the experiment file, for editors: pydantic's, widened to what people may type."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from master_config.sections.checkpoints import DATA_LAYER_SPELLINGS
from master_config.sections.experiment import ExperimentConfig
from master_config.sections.hyperparameters import MODELS_BY_TYPE
from master_config.sections.ignored import IGNORED_SECTIONS, IGNORED_WITHIN
from master_config.sections.searcher import OTHER_SEARCHERS, SearcherInput
from master_config.sections.unsupported import OTHER_CHECKPOINT_TYPES, WARM_START_KEYS

# A tool that reads YAML 1.1 takes 1e-4 for text.
_WHOLE = {"type": ["integer", "string"], "pattern": r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"}
_NO_EFFECT = {"description": "Accepted from Determined's files. It has no effect here."}
_CANNOT_RUN = {"description": "Accepted from Determined's files, but `harness run` refuses it."}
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


class _Generator(GenerateJsonSchema):
    """Any key may be absent or blank, because a template may set it."""

    def field_is_required(self, field: Any, total: bool) -> bool:
        return False

    def model_field_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [super().model_field_schema(schema), {"type": "null"}]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return super().int_schema(schema) | _WHOLE

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        return _WHOLE | {"type": ["number", "string"]}

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["string", "number"]}

    def literal_schema(self, schema: Any) -> JsonSchemaValue:
        return _choice(schema["expected"])

    def function_plain_schema(self, schema: Any) -> JsonSchemaValue:
        return {"type": ["object", "array"]}


def experiment_schema() -> JsonSchemaValue:
    """The schema, as plain data."""
    root = ExperimentConfig.model_json_schema(schema_generator=_Generator)
    models, keys = root["$defs"], root["properties"]
    hyperparameter = {"additionalProperties": {"$ref": "#/$defs/Hyperparameter"}}
    keys["hyperparameters"] = {"type": ["object", "null"], **hyperparameter}
    for name, model in MODELS_BY_TYPE.items():
        has_type = {"type": "object", "properties": {"type": _choice([name])}, "required": ["type"]}
        then = model.model_json_schema(schema_generator=_Generator)
        hyperparameter = {"if": has_type, "then": then, "else": hyperparameter}
    models["Hyperparameter"] = hyperparameter
    keys["data"] = {"type": ["object", "null"]}
    models["Searcher"]["properties"] = SearcherInput.model_json_schema(schema_generator=_Generator)[
        "properties"
    ]
    _allow_determined_settings(keys, {name: model.get("properties", {}) for name, model in models.items()})
    for name, text in _DESCRIPTIONS.items():
        keys[name]["description"] = text
    del models["Environment"]["additionalProperties"], root["description"]
    return {"$schema": "http://json-schema.org/draft-07/schema#", **root, "title": "Experiment file"}


def _allow_determined_settings(top: dict[str, Any], models: dict[str, Any]) -> None:
    """Add what is converted, ignored or refused before the models see it."""
    top |= {name: _NO_EFFECT for name in IGNORED_SECTIONS if name not in top}
    top["entrypoint"]["anyOf"].append({"type": "array"})
    searcher, folder = models["Searcher"], models["SharedFsCheckpoints"]
    periods = top["min_validation_period"], top["min_checkpoint_period"]
    for key in (*periods, top["records_per_epoch"], models["Resources"]["slots_per_trial"]):
        key["anyOf"].append(_WHOLE | {"minimum": 0})
    for key in periods:
        key["anyOf"].append({"enum": [{unit: 0} for unit in models["Length"]]})
    searcher["max_length"]["anyOf"].append(_WHOLE | {"minimum": 1})
    searcher["name"]["anyOf"].append(_choice(OTHER_SEARCHERS))
    searcher |= dict.fromkeys(WARM_START_KEYS, _CANNOT_RUN)
    folder["type"]["anyOf"].append(_choice(OTHER_CHECKPOINT_TYPES))
    folder |= {key: _CANNOT_RUN for keys in OTHER_CHECKPOINT_TYPES.values() for key in keys}
    for name, keys in models.items():
        section = "checkpoint_storage" if name.endswith("Checkpoints") else name.lower()
        keys |= {key: _NO_EFFECT for key in IGNORED_WITHIN.get(section, ()) if key not in keys}
        if section == "checkpoint_storage":
            keys |= {other: keys[own] for other, own in DATA_LAYER_SPELLINGS.items() if own in keys}


def _choice(words: Iterable[str]) -> JsonSchemaValue:
    """The enum is what an editor offers, and the pattern lets any letter case pass."""
    any_case = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(words))
    pattern = f"^({any_case.replace('_', '[_-]')})$"
    return {"anyOf": [{"enum": list(words)}, {"type": "string", "pattern": pattern}]}
