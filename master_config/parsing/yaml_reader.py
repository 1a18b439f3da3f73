"""YAML text into settings, with a line for every key and bounds on what aliases may expand to."""

from typing import Any

import yaml

from master_config.errors import ConfigError, KeyPath, Origin, Problem
from master_config.parsing.yaml_errors import MAX_DEPTH, TOO_DEEP, UnreadableError, explain
from master_config.parsing.yaml_scalars import MERGE, PLAIN, SCALAR_TAGS, STANDARD, scalar_value
from master_config.parsing.yaml_typos import find_typos

MAX_VALUES = 200_000
MAX_CHARACTERS = 4_000_000


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """libyaml's parser, which takes a tab for a space where YAML does, under a composer that we can bound."""

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        self.anchors, self._depth = {}, 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and implicit[0]:
            return MERGE if value == "<<" else PLAIN
        return super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        if self._depth > MAX_DEPTH:
            raise UnreadableError(event.start_mark, TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if getattr(self.anchors.get(event.anchor), "end_mark", None) is None:
                message = "this *alias has no finished &anchor above it. If it is text, quote it."
                raise UnreadableError(event.start_mark, message)
            return super().compose_node(parent, index)
        tags = SCALAR_TAGS if isinstance(event, yaml.ScalarEvent) else (f"{STANDARD}map", f"{STANDARD}seq")
        if event.tag not in (None, "!", *tags):
            message = "found a !tag, expected a plain value. If it is text, quote it."
            raise UnreadableError(event.start_mark, message)
        if event.tag == "!":  # In YAML this tag means text, but PyYAML resolves it like no tag.
            event.implicit = (False, False)
        self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again, and PyYAML does not.
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """A key such as `no` is ordinary text."""
        items = super().construct_mapping(node, deep).items()
        return {str(name) if isinstance(name, str) else name: value for name, value in items}


for _tag in (PLAIN, MERGE, *SCALAR_TAGS):
    _Loader.add_constructor(_tag, lambda _, node: scalar_value(node))


def read_yaml(
    text: str, origin: Origin, key: KeyPath = ()
) -> tuple[dict[Any, Any], dict[KeyPath, Origin], tuple[Problem, ...]]:
    """Read `text` as the value of `key`. Returns the settings, where each key was typed, and the typos."""
    try:
        root = _only_document(text)
        typos = [typo for node, path in _walk(root, key).items() for typo in find_typos(node, path, text)]
        settings = _Loader("").construct_document(root)
    except yaml.YAMLError as error:
        line, message = explain(error, text)
        raise ConfigError(Problem(origin.at_line(line), key, message)) from None
    except UnicodeEncodeError:  # From a command line, which need not be UTF-8.
        raise ConfigError(Problem(origin, key, "found text that is not UTF-8.")) from None
    for name in reversed(key):
        settings = {name: settings}
    if not isinstance(settings, dict):
        found = "no settings" if settings is None else "a list or bare text"
        raise ConfigError(Problem(origin, (), f"found {found}, expected `key: value` lines."))
    origins = _origins(root, key, origin) | {key[:length]: origin for length in range(len(key) + 1)}
    problems = (Problem(origin.at_line(node.start_mark.line + 1), path, why) for node, path, why in typos)
    return settings, origins, tuple(problems)


def _only_document(text: str) -> yaml.Node:
    nodes: list[yaml.Node] = list(yaml.compose_all(text, _Loader))
    documents = [node for node in nodes if node.tag != PLAIN or scalar_value(node) is not None]
    if len(documents) > 1:
        message = "a second document starts here. Remove the --- above it."
        raise UnreadableError(documents[1].start_mark, message)
    return documents[0] if documents else yaml.ScalarNode(PLAIN, "")


def _walk(root: yaml.Node, key: KeyPath) -> dict[yaml.Node, KeyPath]:
    """Each value's node, with the first key that leads to it. Follows every alias, to check the bounds."""
    keys: dict[yaml.Node, KeyPath] = {}
    pending, characters = [(root, key)], 0
    for _ in range(MAX_VALUES):
        node, key = pending.pop()
        keys.setdefault(node, key)
        if len(key) > MAX_DEPTH:
            raise UnreadableError(next(reversed(keys)).start_mark, TOO_DEEP)
        if (characters := characters + _own_characters(node)) > MAX_CHARACTERS:
            message = f"with aliases written out, this has over {MAX_CHARACTERS:,} characters."
            raise UnreadableError(node.start_mark, f"{message} Move the text to a data file.")
        if isinstance(node, yaml.MappingNode):
            pending += [(item, (*key, scalar_value(name))) for name, item in node.value][::-1]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, (*key, number)) for number, item in enumerate(node.value)][::-1]
        if not pending:
            return keys
    message = f"with aliases written out, this holds over {MAX_VALUES:,} values. Move them to a data file."
    raise UnreadableError(next(reversed(keys)).start_mark, message)


def _own_characters(node: yaml.Node) -> int:
    if isinstance(node, yaml.MappingNode):
        return sum(len(name.value) for name, _ in node.value)
    return len(node.value)


def _origins(node: yaml.Node, key: KeyPath, origin: Origin) -> dict[KeyPath, Origin]:
    """Call this after construction, which puts merged keys in their mappings."""
    found = {}
    if isinstance(node, yaml.MappingNode):
        for path, (name, item) in {(*key, scalar_value(entry[0])): entry for entry in node.value}.items():
            found[path] = origin.at_line(name.start_mark.line + 1)
            found.update(_origins(item, path, origin))
    return found
