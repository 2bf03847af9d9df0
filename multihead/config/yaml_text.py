"""Reads a YAML config as people mean it, and applies `KEY=VALUE` overrides."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from multihead.core.errors import ConfigError, warn
from multihead.core.files import expand_path

MAX_NODES = 100_000
_BOOL, _FLOAT, _INT, _DATE = (f"tag:yaml.org,2002:{name}" for name in ("bool", "float", "int", "timestamp"))


class _Loader(yaml.SafeLoader):
    """YAML 1.2's scalars: `1e-4` is a number, while `no`, `007` and `7:30` are text."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag not in (_BOOL, _FLOAT, _INT, _DATE)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith("merge"):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"the key {key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes whatever `_Loader`, or any YAML 1.1 reader, would not take for text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


for _tag, _pattern, _firsts in (
    (_BOOL, "true|True|TRUE|false|False|FALSE", "tTfF"),
    (_INT, "[-+]?(?:0|[1-9][0-9_]*)", "-+0123456789"),
    (_FLOAT, r"[-+]?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)", "-+0123456789."),
):
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(_tag, re.compile(f"^(?:{_pattern})$"), list(_firsts))


def parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_size(root, where)
        return loader.construct_document(root)
    except RecursionError:
        raise ConfigError(f"{where} is nested too deeply to be a config.") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        spot = f"{where}, line {mark.line + 1}" if mark else where
        raise ConfigError(f"{spot}: this is not valid YAML: {getattr(error, 'problem', error)}.") from None


def _check_size(root: yaml.Node, where: str) -> None:
    waiting, count = [root], 0
    while waiting:
        node, count = waiting.pop(), count + 1
        if count + len(waiting) > MAX_NODES:
            raise ConfigError(f"{where} expands past the limit of {MAX_NODES:,} nodes. Use fewer nested aliases.")
        if isinstance(node, yaml.MappingNode):
            waiting += [part for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value


def dump_yaml(config: Any) -> str:
    return yaml.dump(config, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}. Give the path of a YAML file.") from None
    if not isinstance(config, dict):
        raise ConfigError(f"{path} is not a config. It should be a YAML mapping with `backbone` and `tasks`.")
    return config


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """`optimizer.lr=5e-5` becomes `{"optimizer.lr": 5e-5}`."""
    parsed = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not (key and equals):
            raise ConfigError(f"{override!r} is not an override. Write KEY=VALUE, as in optimizer.lr=5e-5.")
        parsed[key] = parse_yaml(value, f"The value of {key}")
    return parsed


def overridden(config: Any, keys: list[str], value: Any, depth: int = 0) -> Any:
    """A copy with one value replaced. It is a copy so that a YAML alias does not carry the change elsewhere.

    A key that is a number is an index into a list, and elsewhere an epoch of a schedule.
    """
    if depth == len(keys):
        return value
    key, section = int(keys[depth]) if keys[depth].isdecimal() else keys[depth], ".".join(keys[:depth])
    if isinstance(config, list) and config:
        if not (isinstance(key, int) and key < len(config)):
            raise ConfigError(
                f"{'.'.join(keys)} cannot be set: {section} is a list with the items 0 to {len(config) - 1}. "
                f"Name one of those, or give all of it anew, as {section}=VALUE."
            )
        return [*config[:key], overridden(config[key], keys, value, depth + 1), *config[key + 1 :]]
    if isinstance(config, str) and key != 0:
        warn(f"{'.'.join(keys)} makes {section} a mapping, which no longer holds {config!r:.60}.")
    mapping = config if isinstance(config, dict) else {}
    return mapping | {key: overridden(mapping.get(key), keys, value, depth + 1)}


def resolve_path(path: str, base: Path) -> str:
    """An absolute path, with `~` and `${VARIABLE}` filled in."""

    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ConfigError(f"The path {path} needs the environment variable {match[1]}. Set it, or edit the path.")
        value = os.environ[match[1]]
        # A relative folder in a variable was typed in a shell, and means a place seen from there.
        return str(Path(value).absolute()) if match.start() == 0 else value

    return os.path.normpath(base.absolute() / expand_path(re.sub(r"\$\{(\w+)\}", variable, path)))
