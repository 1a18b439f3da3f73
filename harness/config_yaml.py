"""An experiment's settings as YAML that reads back as the same settings."""

from typing import Any

import yaml

from master_config import ExperimentConfig
from master_config.yaml_scalars import read_plain


class _Dumper(yaml.SafeDumper):
    pass


def _as_typed(dumper: Any, value: object) -> Any:
    # The config keeps spellings such as `1.10` and `no` in subclasses of float, int and str.
    text = str(value)
    return dumper.represent_scalar(dumper.resolve(yaml.ScalarNode, text, (True, False)), text)


def _as_text(dumper: Any, text: str) -> Any:
    # PyYAML would leave the text "1e-4" unquoted, which our reader takes for a number.
    style = None if type(read_plain(text)) is str else "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _as_text)
for _base in (str, int, float):
    _Dumper.add_multi_representer(_base, _as_typed)


def to_yaml(config: ExperimentConfig) -> str:
    """All settings, with defaults filled in and the storage's secrets masked."""
    return yaml.dump(config.to_dict(), Dumper=_Dumper, sort_keys=False, allow_unicode=True)
