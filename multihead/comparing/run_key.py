"""What bears on a run's result, in a form that still matches once a release has added an option."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from multihead.config.sections import AdamW, Evaluating
from multihead.config.settings import RunSettings, TaskSettings
from multihead.core.jsonable import to_jsonable
from multihead.core.options import parameters
from multihead.inference.evaluation import LabelledSet
from multihead.runs.fingerprints import filled_in
from multihead.training.setup.building import TrainingSetup
from multihead.training.setup.identity import run_identity


@dataclass(frozen=True)
class RunKey:
    """`identity` is the one that checkpoints hold. `defaults` has each option of its release as `name=default`."""

    identity: Mapping[str, Any]
    defaults: Sequence[str]

    @classmethod
    def of(cls, setup: TrainingSetup, dev: Sequence[LabelledSet]) -> "RunKey":
        return cls(run_identity(setup, dev), sorted(set(_defaults(setup))))

    @property
    def digest(self) -> str:
        return digest(self.identity)

    def matches(self, other: "RunKey") -> bool:
        """Whether both are of one run. An option that only one side knows must be at its default there.

        The digests would not do: they differ once an option is added. Nor would a digest that leaves the defaults
        out, which stays the same when a default changes.
        """

        def same(one: Any, two: Any) -> bool:
            if isinstance(one, list) and isinstance(two, list):
                return len(one) == len(two) and all(map(same, one, two))
            if not (isinstance(one, Mapping) and isinstance(two, Mapping)):
                return bool(one == two)
            return (
                all(same(one[key], two[key]) for key in one.keys() & two.keys())
                and all(_setting(key, one[key]) in self.defaults for key in one.keys() - two.keys())
                and all(_setting(key, two[key]) in other.defaults for key in two.keys() - one.keys())
            )

        return same(filled_in(self.identity), filled_in(other.identity))


def digest(value: Any) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=6).hexdigest()


def _defaults(setup: TrainingSetup) -> Iterator[str]:
    readers = [data.reader for task in setup.tasks.values() for data in task.data.values.values()]
    parts = [*readers, *(op for reader in readers for op in reader.ops), *setup.network.heads.values()]
    for cls in {RunSettings, TaskSettings, AdamW, Evaluating, *map(type, parts)}:
        for name, parameter in parameters(cls).items():
            if parameter.default is not parameter.empty:
                yield _setting(name, to_jsonable(parameter.default, "", []))
    # A section that is left out may be written down with its own options filled in.
    for name, value in to_jsonable(RunSettings().get_config(), "", []).items():
        yield _setting(name, value)


def _setting(key: str, value: Any) -> str:
    name = key if key.startswith("backbone.") else key.rpartition(".")[2]  # a backbone's config holds no options
    return f"{name}={json.dumps(value, sort_keys=True)}"
