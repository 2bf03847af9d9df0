"""Maps that tidy texts and labels."""

import re
import unicodedata
from typing import Any, Literal

from multihead.core.errors import ConfigError
from multihead.readers.ops.base import Map
from multihead.readers.ops.texts import edit, label_of, result


class Lowercase(Map):
    def apply(self, *values: Any) -> Any:
        return edit(str.lower, values)


class Normalize(Map):
    """Unicode normalization. NFKC also turns full-width letters and ligatures into plain ones."""

    def __init__(self, *, form: Literal["NFC", "NFD", "NFKC", "NFKD"] = "NFKC", **options: Any) -> None:
        super().__init__(**options)
        self._form = form

    def apply(self, *values: Any) -> Any:
        return edit(lambda text: unicodedata.normalize(self._form, text), values)


class Replace(Map):
    """Replaces the matches of a regular expression, as `re.sub` does."""

    def __init__(self, *, pattern: str, replacement: str = "", **options: Any) -> None:
        super().__init__(**options)
        try:
            self._pattern = re.compile(pattern)
            self._pattern.sub(replacement, "")
        except (re.error, IndexError) as error:
            raise ConfigError(f"Cannot replace {pattern!r} by {replacement!r}: {error}. Mend the expression.") from None
        self._replacement = replacement

    def apply(self, *values: Any) -> Any:
        return edit(lambda text: self._pattern.sub(self._replacement, text), values)


class Join(Map):
    """Joins columns into one text, leaving out the empty ones. Its output is `text` unless it is given another."""

    def __init__(self, *, separator: str = " ", **options: Any) -> None:
        super().__init__(**options)
        self.outputs = self.outputs or ("text",)
        if not self.inputs or len(self.outputs) > 1:
            raise ConfigError("The op join takes `inputs` and gives one output: {type: join, inputs: [title, body]}.")
        self._separator = separator

    def apply(self, *values: Any) -> Any:
        texts = (" ".join(map(str, one)) if isinstance(one, list) else str(one) for one in values if one is not None)
        return self._separator.join(text for text in texts if text.strip())


class MapLabels(Map):
    """Renames or merges labels, or each of a list of them. One that `mapping` does not name stays as it is."""

    default_inputs = ("label",)

    def __init__(self, *, mapping: dict[Any, Any], **options: Any) -> None:
        super().__init__(**options)
        self._mapping = {label_of(old): new for old, new in mapping.items()}

    def apply(self, *values: Any) -> Any:
        return result([self._renamed(value) for value in values])

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._renamed(item) for item in value]
        return None if value is None else self._mapping.get(label_of(value), value)
