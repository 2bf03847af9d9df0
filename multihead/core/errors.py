"""The errors that a user can cause, and the wording that they share."""

import difflib
import warnings
from collections.abc import Iterable

from multihead.core.printable import printable


class MultiheadError(Exception):
    """Something that the user can put right. The message gives the cause and the remedy."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ConfigError(MultiheadError):
    """A setting is unknown, of the wrong kind, or at odds with another."""


class DataError(MultiheadError):
    """A file, a record or an input cannot be used."""


class SpecError(MultiheadError):
    """A reader, a backbone and a head do not fit together."""


class CheckpointError(MultiheadError):
    """Pretrained weights, a saved model or a checkpoint cannot be read or written."""


class MultiheadWarning(UserWarning):
    """Work goes on, but something was skipped, repaired or looks mistaken."""


def warn(message: str) -> None:
    warnings.warn(printable(message), MultiheadWarning, stacklevel=3)


def listing(items: Iterable[object], limit: int = 30) -> str:
    """The items between commas, with a count in place of those past the limit."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return (", ".join(names[:limit]) or "none") + rest


def unknown(what: str, name: object, choices: Iterable[object]) -> str:
    """Says that a name is unknown, with the nearest valid one and all the others."""
    names = {str(choice).lower(): str(choice) for choice in choices}
    near = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {names[near[0]]!r}?" if near else ""
    return f"Unknown {what} {name!r}.{hint} Choose from: {listing(names.values(), 40)}."


def missing_extra(purpose: str, package: str, extra: str) -> ConfigError:
    return ConfigError(f"{purpose} needs the package {package}. Install it, or multihead with its [{extra}] extra.")
