"""One step of training: losses, gradients and the update."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from multihead.core.batch import Batch
from multihead.core.errors import DataError, SpecError, listing
from multihead.core.seeds import derive
from multihead.engine import paddle
from multihead.engine.randomness import seeded
from multihead.training.course import Course
from multihead.training.feeder import StepBatch
from multihead.training.optimizer import Optimizer
from multihead.training.record import Clock, StepRecord


class Stepper:
    """`done` is the number of steps taken. It alone decides the next one's rate and dropout."""

    def __init__(self, course: Course) -> None:
        self.course = course
        self.optimizer = Optimizer(course.network, course.settings.optimizer)
        self.done = 0

    def step(self, given: StepBatch, clock: Clock | None = None) -> StepRecord:
        course, clock = self.course, clock or Clock()
        tasks, epoch = given.step.tasks, given.step.epoch
        seed = derive(course.settings.seed, "step", self.done)
        lr = course.settings.optimizer.rate(self.done, course.plan.total_steps)
        weights = {name: course.trainers[name].loss_weight.at(epoch) for name in tasks}
        with self.optimizer.training(tasks, course.frozen_layers.at(epoch)), self._with_dropout(tasks, seed):
            with clock("forward"):
                means = self._mean_losses(given.batch, seed)
                losses = {name: float(mean) for name, mean in means.items()}
            if faulty := [name for name, loss in losses.items() if not math.isfinite(loss)]:
                raise self._not_finite("loss", faulty, given.batch)
            with clock("backward"):
                if terms := [mean * weights[name] for name, mean in means.items() if weights[name]]:
                    sum(terms[1:], terms[0]).backward()
            with clock("update"):
                if not math.isfinite(norm := self.optimizer.norm(tasks)):
                    raise self._not_finite("gradient", list(losses), given.batch)
                self.optimizer.update(tasks, lr, norm)
        self.done += 1
        tokens = len(given.batch.tokens.token_ids)
        return StepRecord(self.done, epoch, tasks, losses, lr, norm, given.step.size, tokens, tuple(clock.spans))

    def _mean_losses(self, batch: Batch, seed: int | None) -> dict[str, paddle.Tensor]:
        """A task with no label in the batch is left out, so that its head gets no gradient."""
        network, means = self.course.network, {}
        for name, inputs in network.inputs(batch, seed, targets=True).items():
            head = network.heads[name]
            scores = head(inputs)
            loss = head.loss(scores, inputs) if isinstance(scores, Mapping) else None
            if not (isinstance(loss, tuple) and len(loss) == 2):
                raise SpecError(f"{type(head).__name__} must return a dict from forward, and (sum, count) from loss.")
            if count := float(loss[1]):
                means[name] = loss[0] / count
        return means

    @contextmanager
    def _with_dropout(self, tasks: Sequence[str], seed: int) -> Iterator[None]:
        heads = [self.course.network.heads[name] for name in tasks]
        for head in heads:
            head.train()
        try:
            with seeded(seed), paddle.enable_grad():
                yield
        finally:
            for head in heads:
                head.eval()

    def _not_finite(self, what: str, tasks: Sequence[str], batch: Batch) -> DataError:
        """Tries the batch's rows one by one, to name those at fault where some are."""
        found = []
        for name in tasks:
            task, examples = self.course.tasks[name], batch.tasks[name].examples
            with paddle.no_grad():
                alone = [
                    self._mean_losses(Batch.merge({name: task.collate([e], "train", [0])}), None) for e in examples
                ]
            faulty = [e for e, loss in zip(examples, alone, strict=True) if not math.isfinite(float(loss.get(name, 0)))]
            found.append(f"\nTask {name!r}, rows: {listing((f'[{e.where}]' for e in faulty or examples), 64)}")
        return DataError(
            f"The {what} at step {self.done + 1} is not finite, so training stopped before the update."
            f"{''.join(found)}\n"
            "Check those rows' labels. If they are sound, lower optimizer.lr."
        )
