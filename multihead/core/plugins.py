"""A user's own modules, imported only when the user names them."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from multihead.core.errors import ConfigError, MultiheadError
from multihead.core.registry import BACKBONES, DECODERS, HEADS, HOOKS, OPS, READERS, module_of

register_reader = READERS.register
register_head = HEADS.register
register_decoder = DECODERS.register
register_backbone = BACKBONES.register
register_op = OPS.register
register_hook = HOOKS.register


def import_plugins(plugins: Iterable[str | os.PathLike[str]] | str) -> None:
    """Each plugin is the path of a `.py` file, or the name of a module that is importable or in the working folder."""
    for plugin in map(str, [plugins] if isinstance(plugins, str | os.PathLike) else plugins):
        file = Path(plugin if plugin.endswith(".py") else f"{plugin}.py")
        try:
            if plugin.endswith(".py") or (plugin not in sys.modules and file.is_file()):
                _import_file(file.resolve())
            else:
                importlib.import_module(plugin)
        except MultiheadError:
            raise
        except Exception as error:
            raise ConfigError(
                f"The plugin {plugin!r} could not be imported: {type(error).__name__}: {error}\n"
                "Name a .py file or an importable module, and check that Python can run it."
            ) from error


def _import_file(file: Path) -> None:
    known = sys.modules.get(file.stem)
    if known is not None:
        other = getattr(known, "__file__", None)
        if other and Path(other).resolve() == file:
            return
        if not hasattr(known, "__multihead_plugin__"):
            raise ConfigError(f"The plugin {file} has the name of the module {file.stem!r}. Rename the file.")
    if not file.is_file():
        raise ConfigError(f"There is no plugin file {file}. Check the path.")
    spec = importlib.util.spec_from_file_location(file.stem, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[file.stem] = importlib.util.module_from_spec(spec)
    vars(module)["__multihead_plugin__"] = True
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[file.stem]
        raise


def plugins_of(parts: Iterable[object]) -> dict[str, str]:
    """The user's modules that these parts or classes come from: by name, each with what `import_plugins` would take."""
    found = {}
    for part in (part if isinstance(part, type) else type(part) for part in parts):
        name = module_of(part)
        if name.partition(".")[0] != "multihead":
            file = getattr(sys.modules.get(part.__module__), "__file__", None)
            found[name] = str(Path(file).resolve()) if file and Path(file).stem == name else name
    return found


def in_script(cls: type) -> bool:
    """Whether the class was defined in the running script, which could not be imported without running it again."""
    return cls.__module__ == "__main__"


def loaded_files() -> list[str]:
    """The plugins that were imported by their paths, which another process would not find by name."""
    modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    return [names["__file__"] for names in modules if "__multihead_plugin__" in names]
