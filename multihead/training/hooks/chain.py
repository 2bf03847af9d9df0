"""A run's hooks, taken together."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from multihead.core.errors import ConfigError
from multihead.training.hooks.base import Hook, Run


class HookChain:
    def __init__(self, hooks: Sequence[Hook]) -> None:
        # States are kept by class and not by place, so that a resume may add a hook or drop one.
        seen: Counter[str] = Counter()
        self._hooks = {}
        for hook in hooks:
            name = type(hook).__name__
            self._hooks[f"{name}.{seen[name]}"] = hook
            seen[name] += 1

    @contextmanager
    def running(self, run: Run) -> Iterator[None]:
        with ExitStack() as ends:
            for hook in self._hooks.values():
                hook.on_train_begin(run)
                ends.callback(hook.on_train_end, run)
            self.state_dict()  # a state that cannot be saved should not wait for the first checkpoint to say so
            yield

    def send(self, event: str, *arguments: Any) -> None:
        for hook in self._hooks.values():
            getattr(hook, event)(*arguments)

    def state_dict(self) -> dict[str, Any]:
        states = {}
        for name, hook in self._hooks.items():
            state = hook.state_dict()
            try:
                states[name] = json.loads(json.dumps(state))
            except (TypeError, ValueError) as error:
                raise ConfigError(f"{type(hook).__name__}.state_dict must give plain JSON values: {error}.") from None
        return states

    def load_state_dict(self, states: Mapping[str, Any]) -> None:
        for name, hook in self._hooks.items():
            if name in states:
                hook.load_state_dict(states[name])
