"""Processes that follow different plans would train wrongly without a sign, so they compare theirs first."""

from collections.abc import Sequence

from multihead.core.errors import ConfigError, listing
from multihead.inference.evaluation import LabelledSet
from multihead.training.course import Course
from multihead.training.writing import identity, run_config


def check_alike(course: Course, dev: Sequence[LabelledSet] = ()) -> None:
    if course.world.size == 1:
        return
    own = identity(course, run_config(course, None, {}, []), dev) | {"precision": course.settings.precision}
    first, *others = course.world.gather(own)
    for rank, other in enumerate(others, 1):
        if keys := [key for key in first | other if first.get(key) != other.get(key)]:
            raise ConfigError(
                f"Rank {rank} differs from rank 0 in: {listing(keys)}. Give every process the same config and data."
            )
