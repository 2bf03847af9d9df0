"""One step of training: losses, gradients and the update."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from multihead.config.settings import RunSettings
from multihead.core.batch import Batch, pass_tokens
from multihead.core.errors import DataError, listing
from multihead.core.records import Example
from multihead.core.scheduler import Scheduler
from multihead.core.seeds import derive_seed
from multihead.distributed.reduction import GradientSum
from multihead.distributed.world import World
from multihead.engine import devices, paddle
from multihead.engine.selection import LossScaler
from multihead.heads.base import LossTerm
from multihead.model.device_batch import DeviceBatch, Tensors
from multihead.model.network import Network, TermKey
from multihead.training.data.feeder import StepBatch
from multihead.training.data.tasks import PreparedTasks
from multihead.training.optim.balancing import BALANCERS, combine_gradients
from multihead.training.optim.optimizer import Optimizer
from multihead.training.progress import Clock, StepRecord

Losses = dict[str, float]

_LESS_MEMORY = (
    "Set micro_batch_size or micro_batch_tokens to run each batch in smaller parts, or gradient_checkpointing: true "
    "to keep fewer activations. Neither changes the result, and --resume accepts them."
)


class Stepper:
    """`global_step` is the number of steps taken. It alone decides the next one's rate and dropout."""

    def __init__(
        self,
        network: Network,
        tasks: PreparedTasks,
        settings: RunSettings,
        world: World,
        *,
        total_steps: int,
        frozen_layers: Scheduler[int],
    ) -> None:
        self._network = network
        self._tasks = tasks
        self._settings = settings
        self._world = world
        self._total_steps = total_steps
        self._frozen_layers = frozen_layers
        self.optimizer = Optimizer(network, settings.optimizer, world)
        self.loss_scale = LossScaler(enabled="fp16" in (settings.precision, network.precision.name))
        self.balancer = BALANCERS[settings.balancing]()
        self.global_step = 0

    def step(self, batch: StepBatch, clock: Clock | None = None) -> StepRecord:
        step, clock = batch.step, clock or Clock()
        lr = self._settings.optimizer.rate(self.global_step, self._total_steps)
        with devices.deterministic(self._settings.deterministic):
            losses, norm = self._update(batch, lr, clock)
        weights = {name: self.balancer.weight(name) for name in losses} if self.balancer.learns_weights else {}
        self.balancer.learn(losses)
        self.global_step += 1
        tokens = sum(self._world.all_gather(sum(len(part.batch.tokens.token_ids) for part in batch.micro_batches)))
        spans = tuple(clock.spans)
        return StepRecord(self.global_step, step.epoch, step.tasks, losses, lr, norm, step.size, tokens, spans, weights)

    def _update(self, batch: StepBatch, lr: float, clock: Clock) -> tuple[Losses, float]:
        """Gives the losses and the gradient's norm. A step that overflows float16 is tried again at a lower scale."""
        tasks, frozen = batch.tasks, self._frozen_layers.at(batch.step.epoch)
        gradients = self._combined_gradients if self.balancer.combines_gradients and len(tasks) > 1 else self._gradients
        while True:
            with self.optimizer.training(tasks, frozen), devices.explain_out_of_memory(_LESS_MEMORY):
                losses, grads = gradients(batch, tasks, clock)
                with clock("update"):
                    norm = self.optimizer.norm(grads) / self.loss_scale.value
                    if self.loss_scale.back_off(norm):
                        continue
                    if not math.isfinite(norm):
                        raise self._not_finite("gradient", list(losses), batch)
                    self.optimizer.update(grads, lr, norm, self.loss_scale.value)
            self.loss_scale.record_success()
            return losses, norm

    def _gradients(
        self, batch: StepBatch, tasks: Sequence[str], clock: Clock, *, in_every_rank: bool = False
    ) -> tuple[Losses, Tensors]:
        """These tasks' mean losses, and their part of the step's gradient, which is the mean over its batches."""
        step, seen = batch.step, defaultdict(list)
        layers = self.optimizer.layers(tasks) if self._world.size > 1 else ()
        total = GradientSum(self._world, self.optimizer.weights(tasks), self._network.backbone, layers)
        draws = [number for number, draw in enumerate(step.draws) if set(draw.tasks) & set(tasks)]
        for number in draws:
            names = [name for name in step.draws[number].tasks if name in tasks]
            weights = {name: self._weight(name, step.epoch) / len(step.draws) for name in names}
            parts = [part.tensors.only(names) for part in batch.micro_batches if part.draw == number]
            ending = total if number == draws[-1] else None
            for name, loss in self._accumulate(parts, number, weights, ending, clock).items():
                seen[name].append(loss)
        losses = {name: sum(values) / len(values) for name, values in seen.items()}
        if faulty := [name for name, loss in losses.items() if not math.isfinite(loss)]:
            raise self._not_finite("loss", faulty, batch)
        with clock("reduce") if self._world.size > 1 else nullcontext():
            return losses, total.result({} if in_every_rank else self.optimizer.owners)

    def _combined_gradients(self, batch: StepBatch, tasks: Sequence[str], clock: Clock) -> tuple[Losses, Tensors]:
        """As `_gradients`, but with a pass for each task, so that the balancer can weigh their gradients."""
        losses: Losses = {}
        by_task = []
        for name in tasks:
            loss, grads = self._gradients(batch, [name], clock, in_every_rank=True)
            losses |= loss
            # Clearing takes a gradient's memory from every tensor but a view.
            by_task.append({key: grad.view(grad.shape) for key, grad in grads.items()})
            self.optimizer.clear_gradients([name])
        step, seed = batch.step, derive_seed(self._settings.seed, "balancing", self.global_step)
        weights = [sum(self._weight(name, step.epoch) for draw in step.draws if name in draw.tasks) for name in tasks]
        with clock("update"):
            return losses, combine_gradients(by_task, weights, self.balancer, seed)

    def _weight(self, task: str, epoch: int) -> float:
        return float(self._tasks[task].settings.loss_weight.at(epoch) * self.balancer.weight(task))

    def _accumulate(
        self,
        parts: Sequence[DeviceBatch],
        draw: int,
        weights: Mapping[str, float],
        ending: GradientSum | None,
        clock: Clock,
    ) -> Losses:
        """Adds the gradient of this process's micro-batches of one batch, and gives the whole batch's losses.

        Each term of a loss is divided by its count over the whole batch, so the counts must be known before any
        backward pass. A term with no count in a micro-batch is left out there, so that its head gets no gradient.
        `ending` is given for the step's last batch, whose backward pass completes the gradient.
        """
        network = self._network
        with clock("forward"):
            with paddle.no_grad():  # the counts of later micro-batches need no encoder
                blanks = [network.loss_terms(network.blank_inputs(part)) for part in parts[1:]]
            terms = self._forward(parts[0], draw, 0) if parts else {}
            first_sums, *counts = _read([_sums(terms), *map(_counts, (terms, *blanks))])
        totals, later_sums = self._add_over_ranks(counts), []
        for number, part in enumerate(parts):
            if number:
                with clock("forward"):
                    terms = self._forward(part, draw, number)
                    later_sums.append(_sums(terms))
            is_last, visits_once = number == len(parts) - 1, not (part.passes or network.recompute)
            summing = ending.last_backward(visits_once=visits_once) if ending and is_last else nullcontext()
            with clock("backward"), summing, paddle.enable_grad():
                scaled = [
                    loss * (weights[task] * self.loss_scale.value / totals[task, name])
                    for (task, name), (loss, _) in terms.items()
                    if weights[task] and counts[number][task, name]
                ]
                if scaled:
                    sum(scaled[1:], scaled[0]).backward()
        if ending and not parts:
            with ending.last_backward(visits_once=False):
                pass  # this process has nothing to add, but takes part in the sums
        read = zip([first_sums, *_read(later_sums)], counts, strict=True)
        sums = self._add_over_ranks([{key: found[key] for key in found if count[key]} for found, count in read])
        means = {task: [sums[key] / totals[key] for key in sums if key[0] == task] for task in weights}
        return {task: sum(values) for task, values in means.items() if values}

    def _add_over_ranks(self, numbers: Sequence[Mapping[TermKey, float]]) -> dict[TermKey, float]:
        return _add(self._world.all_gather(_add(numbers)))

    def _forward(self, part: DeviceBatch, draw: int, number: int) -> dict[TermKey, LossTerm]:
        """Runs a micro-batch with dropout on, which has a seed of its own."""
        where = (self._world.rank, number, *([draw] if draw else ()))
        seed = derive_seed(self._settings.seed, "step", self.global_step, *(where if any(where) else ()))
        with self._network.training(part.arrays, seed), paddle.enable_grad():
            return self._network.loss_terms(self._network.head_inputs(part, seed))

    def _not_finite(self, what: str, tasks: Sequence[str], batch: StepBatch) -> DataError:
        """Tries the step's rows one by one, each process its own, to name those at fault where some are."""
        lines = []
        for name in tasks:
            parts = [part.batch.tasks[name] for part in batch.micro_batches if name in part.batch.tasks]
            tried = [(f"[{row.where}]", self._is_faulty(name, row)) for part in parts for row in part.examples]
            rows = [row for theirs in self._world.all_gather(tried) for row in theirs]
            named = [where for where, faulty in rows if faulty] or [where for where, _ in rows]
            lines.append(f"\nTask {name!r}, rows: {listing(named, 64)}")
        return DataError(
            f"The {what} at step {self.global_step + 1} is not finite, so training stopped before the update."
            f"{''.join(lines)}\n"
            "Check those rows' labels. If they are sound, lower optimizer.lr."
        )

    def _is_faulty(self, task: str, example: Example) -> bool:
        network, alone = self._network, Batch.merge({task: self._tasks[task].collate([example], "train", [0])})
        with paddle.no_grad():
            tensors = network.to_device(alone, targets=True, pass_tokens=pass_tokens(alone))
            terms = network.loss_terms(network.head_inputs(tensors))
        return any(float(count) and not math.isfinite(float(loss)) for loss, count in terms.values())


def _sums(terms: Mapping[TermKey, LossTerm]) -> dict[TermKey, Any]:
    return {key: loss.detach() if isinstance(loss, paddle.Tensor) else loss for key, (loss, _) in terms.items()}


def _counts(terms: Mapping[TermKey, LossTerm]) -> dict[TermKey, Any]:
    return {key: count for key, (_, count) in terms.items()}


def _read(scalars: Sequence[Mapping[TermKey, Any]]) -> list[dict[TermKey, float]]:
    """The tensors' numbers, for one wait on the device."""
    numbers = iter(devices.to_floats([value for group in scalars for value in group.values()]))
    return [{key: next(numbers) for key in group} for group in scalars]


def _add(numbers: Sequence[Mapping[TermKey, float]]) -> dict[TermKey, float]:
    keys = dict.fromkeys(key for group in numbers for key in group)
    return {key: sum(group.get(key, 0.0) for group in numbers) for key in keys}
