"""The contract of a hook, and a run's hooks taken together."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from multihead.core.errors import ConfigError
from multihead.core.options import Configurable
from multihead.planning.plan import Plan
from multihead.training.progress import StepRecord


class Run:
    """What a hook sees of the run. `folder` is None if nothing is saved; `first_step` is the number done before."""

    def __init__(self, folder: Path | None, plan: Plan, first_step: int) -> None:
        self.folder = folder
        self.plan = plan
        self.first_step = first_step
        self.stopping = False

    def stop(self) -> None:
        """Ends the run after the present step. The model is saved as usual, and a resume would carry on."""
        self.stopping = True


class Hook(Configurable):
    """Override the events that you need. What `state_dict` returns is kept in checkpoints, so it must fit in JSON."""

    @classmethod
    def defaults_for(cls, options: Mapping[str, Any]) -> dict[str, Any]:
        """Options to add to these when the hook is asked for by name, where its constructor has no default."""
        return {}

    def on_train_begin(self, run: Run) -> None:
        """Before the first step, and after any saved state has been loaded."""

    def on_step_end(self, run: Run, record: StepRecord) -> None:
        """After each update."""

    def on_evaluation(self, run: Run, step: int, scores: Mapping[str, Mapping[str, float]]) -> None:
        """After the dev sets were scored."""

    def on_checkpoint(self, run: Run, step: int, folder: Path) -> None:
        """After a checkpoint was written."""

    def on_train_end(self, run: Run) -> None:
        """After the last step, and also when the run is interrupted or fails."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint should keep of this hook."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes back what `state_dict` gave, on a resume."""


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
