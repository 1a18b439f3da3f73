"""Settings into YAML text that reads back as the same values."""

from collections.abc import Mapping
from typing import Any

import yaml

from master_config.parsing.yaml_scalars import INVISIBLE_SPACES, STANDARD, read_plain, typography_mistake
from master_config.values import DigitsWithComma, NegativeWord, SpelledFloat, SpelledInt


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        """Quote text that the reader would refuse, strip, or take for another type."""
        if typography_mistake(text) or text != text.strip(INVISIBLE_SPACES):
            return self.represent_scalar(f"{STANDARD}str", text, '"')
        return self.represent_scalar(f"{STANDARD}str", text, None if type(read_plain(text)) is str else "'")

    def represent_as_typed(self, value: object) -> yaml.Node:
        """PyYAML writes neither quotes nor a tag if the tag is the one that it would infer."""
        tag = self.resolve(yaml.ScalarNode, str(value), (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, str(value))


_Dumper.add_representer(str, _Dumper.represent_text)
for _type in (DigitsWithComma, NegativeWord, SpelledFloat, SpelledInt):
    _Dumper.add_representer(_type, _Dumper.represent_as_typed)


def write_yaml(settings: Mapping[str, Any]) -> str:
    return yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
