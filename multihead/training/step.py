"""One step of training: losses, gradients and the update."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from multihead.core.batch import Batch
from multihead.core.errors import DataError, SpecError, listing
from multihead.core.seeds import derive_seed
from multihead.distributed.reduction import all_reduce_gradients
from multihead.engine import devices, paddle
from multihead.engine.precision import LossScaler
from multihead.engine.randomness import seeded
from multihead.model.network import Tensors
from multihead.training.data.feeder import Piece, StepBatch
from multihead.training.optim.balancing import BALANCERS, blended
from multihead.training.optim.optimizer import Optimizer
from multihead.training.record import Clock, StepRecord
from multihead.training.setup.stages import Course

_LESS_MEMORY = (
    "Set micro_batch_size or micro_batch_tokens to run each batch in smaller parts, or gradient_checkpointing: true "
    "to keep fewer activations. Neither changes the result, and --resume accepts them."
)


class Stepper:
    """`done` is the number of steps taken. It alone decides the next one's rate and dropout."""

    def __init__(self, course: Course) -> None:
        self.course = course
        self.optimizer = Optimizer(course.network, course.settings.optimizer)
        self.loss_scale = LossScaler(enabled=course.settings.precision == "fp16")
        self.balancer = BALANCERS[course.settings.balancing]()
        self.done = 0

    def step(self, given: StepBatch, clock: Clock | None = None) -> StepRecord:
        course, clock = self.course, clock or Clock()
        tasks, epoch = given.step.tasks, given.step.epoch
        lr = course.settings.optimizer.rate(self.done, course.plan.total_steps)
        gradients = self._blended if self.balancer.blends and len(tasks) > 1 else self._gradients
        while True:
            with (
                self.optimizer.training(tasks, course.frozen_layers.at(epoch)),
                devices.explain_out_of_memory(_LESS_MEMORY),
            ):
                losses, grads = gradients(given, tasks, clock)
                with clock("update"):
                    norm = self.optimizer.norm(grads) / self.loss_scale.value
                    if self.loss_scale.back_off(norm):
                        continue
                    if not math.isfinite(norm):
                        raise self._not_finite("gradient", list(losses), given.pieces)
                    self.optimizer.update(grads, lr, norm, self.loss_scale.value)
            weights = {name: self.balancer.weight(name) for name in losses} if self.balancer.learns else {}
            self.balancer.learn(losses)
            self.loss_scale.record_success()
            self.done += 1
            tokens = sum(course.world.all_gather(sum(len(piece.batch.tokens.token_ids) for piece in given.pieces)))
            return StepRecord(
                self.done, epoch, tasks, losses, lr, norm, given.step.size, tokens, tuple(clock.spans), weights
            )

    def _blended(self, given: StepBatch, tasks: Sequence[str], clock: Clock) -> tuple[dict[str, float], Tensors]:
        """As `_gradients`, but with a pass for each task, so that the balancer can mix their gradients."""
        losses: dict[str, float] = {}
        by_task = []
        for name in tasks:
            own, grads = self._gradients(given, [name], clock)
            losses |= own
            # Clearing takes a gradient's memory from every tensor but a view.
            by_task.append({key: grad.view(grad.shape) for key, grad in grads.items()})
            for weight in self.optimizer.weights([name]).values():
                weight.clear_gradient(False)
        step, seed = given.step, derive_seed(self.course.settings.seed, "balancing", self.done)
        weights = [sum(self._weight(name, step.epoch) for draw in step.draws if name in draw.tasks) for name in tasks]
        with clock("update"):
            return losses, blended(by_task, weights, self.balancer, seed)

    def _gradients(self, given: StepBatch, tasks: Sequence[str], clock: Clock) -> tuple[dict[str, float], Tensors]:
        """These tasks' mean losses, and their part of the step's gradient, which is the mean over its batches."""
        course, step, seen = self.course, given.step, defaultdict(list)
        for number, draw in enumerate(step.draws):
            if own := [name for name in draw.tasks if name in tasks]:
                weights = {name: self._weight(name, step.epoch) / len(step.draws) for name in own}
                pieces = [_narrowed(piece, own) for piece in given.pieces if piece.draw == number]
                for name, loss in self._accumulate(pieces, weights, clock).items():
                    seen[name].append(loss)
        losses = {name: sum(values) / len(values) for name, values in seen.items()}
        if faulty := [name for name, loss in losses.items() if not math.isfinite(loss)]:
            raise self._not_finite("loss", faulty, given.pieces)
        with clock("reduce") if course.world.size > 1 else nullcontext():
            return losses, all_reduce_gradients(course.world, self.optimizer.weights(tasks), course.network.backbone)

    def _weight(self, task: str, epoch: int) -> float:
        return float(self.course.trainers[task].loss_weight.at(epoch) * self.balancer.weight(task))

    def _accumulate(self, pieces: Sequence[Piece], weights: Mapping[str, float], clock: Clock) -> dict[str, float]:
        """Adds this process's part of one batch's gradient to the weights', and gives the whole batch's losses.

        A task with no label in a piece is left out there, so that its head gets no gradient.
        """
        course, tasks = self.course, list(weights)
        with clock("forward"):
            # The counts must be known before any backward pass. Those of later pieces need no encoder.
            with paddle.no_grad():
                blanks = [self._losses(course.network.blank_inputs(piece.placed))[1] for piece in pieces[1:]]
            nothing: list = [0.0] * len(tasks)
            terms, first_counts = self._forward(pieces[0], 0) if pieces else (nothing, nothing)
            numbers = devices.to_floats([*terms, *first_counts, *(count for own in blanks for count in own)])
            sums, *counts = np.reshape(numbers, (-1, len(tasks)))
        totals = np.sum(course.world.all_gather(np.sum(counts, axis=0)), axis=0)
        factors, later = np.array(list(weights.values())) * self.loss_scale.value / np.where(totals, totals, 1), []
        for number, piece in enumerate(pieces):
            if number:
                with clock("forward"):
                    terms, _ = self._forward(piece, number)
                    later += [term.detach() if isinstance(term, paddle.Tensor) else term for term in terms]
            with clock("backward"), paddle.enable_grad():
                parts = zip(terms, factors.tolist(), counts[number], strict=True)
                if scaled := [term * factor for term, factor, count in parts if factor and count]:
                    sum(scaled[1:], scaled[0]).backward()
        sums = np.where(counts, np.reshape([*sums, *devices.to_floats(later)], (-1, len(tasks))), 0).sum(axis=0)
        sums = np.sum(course.world.all_gather(sums), axis=0)
        return {name: float(own / n) for name, own, n in zip(tasks, sums, totals, strict=True) if n}

    def _forward(self, piece: Piece, number: int) -> tuple[list, list]:
        place = (self.course.world.rank, number, *([piece.draw] if piece.draw else ()))
        seed = derive_seed(self.course.settings.seed, "step", self.done, *(place if any(place) else ()))
        with self._with_dropout(list(piece.placed.arrays), seed):
            return self._losses(self.course.network.placed_inputs(piece.placed, seed))

    def _losses(self, inputs: Mapping[str, Tensors]) -> tuple[list, list]:
        """Each task's summed loss, and each one's count."""
        sums, counts = [], []
        for name, own in inputs.items():
            head = self.course.network.heads[name]
            scores = head(own)
            loss = head.loss(scores, own) if isinstance(scores, Mapping) else None
            if not (isinstance(loss, tuple) and len(loss) == 2):
                raise SpecError(f"{type(head).__name__} must return a dict from forward, and (sum, count) from loss.")
            sums.append(loss[0])
            counts.append(loss[1])
        return sums, counts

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

    def _not_finite(self, what: str, tasks: Sequence[str], pieces: Sequence[Piece]) -> DataError:
        """Tries the step's rows one by one, each process its own, to name those at fault where some are."""
        course, found = self.course, []
        for name in tasks:
            own = []
            batches = [piece.batch.tasks[name] for piece in pieces if name in piece.batch.tasks]
            for example in (example for batch in batches for example in batch.examples):
                alone = Batch.merge({name: course.tasks[name].collate([example], "train", [0])})
                with paddle.no_grad():
                    (total,), (count,) = self._losses(course.network.inputs(alone, targets=True))
                own.append((f"[{example.where}]", bool(float(count)) and not math.isfinite(float(total))))
            rows = [row for theirs in course.world.all_gather(own) for row in theirs]
            named = [where for where, faulty in rows if faulty] or [where for where, _ in rows]
            found.append(f"\nTask {name!r}, rows: {listing(named, 64)}")
        return DataError(
            f"The {what} at step {self.done + 1} is not finite, so training stopped before the update."
            f"{''.join(found)}\n"
            "Check those rows' labels. If they are sound, lower optimizer.lr."
        )


def _narrowed(piece: Piece, tasks: Sequence[str]) -> Piece:
    """The piece with the tensors of these tasks alone."""
    picks = {name: piece.placed.picks[name] for name in tasks}
    arrays = {name: piece.placed.arrays[name] for name in tasks}
    return replace(piece, placed=replace(piece.placed, picks=picks, arrays=arrays))
