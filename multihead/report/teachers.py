"""Each task's teacher beside its student."""

from collections.abc import Mapping
from dataclasses import dataclass

from multihead.report.verdict import show_score

TEACHER_COLUMNS = ("task", "model", "metric", "dev score", "agreement", "size (MB)", "ms a text")


@dataclass(frozen=True)
class Measured:
    """One model on one task. `dev` has the main metric of each of the task's dev sets."""

    model: str
    dev: Mapping[str, float]
    megabytes: float
    milliseconds: float


@dataclass(frozen=True)
class TeacherAndStudent:
    """`agreement` has the student's metrics on `held_out` texts, with the teacher's answers taken as right.

    `metric` is the main one on dev, if the task has dev data.
    """

    metric: str | None
    teacher: Measured
    student: Measured
    agreement: Mapping[str, float]
    held_out: int


def teacher_rows(teachers: Mapping[str, TeacherAndStudent]) -> list[list[str]]:
    """Two rows for each task, under `TEACHER_COLUMNS`."""
    rows = []
    for task, pair in teachers.items():
        agreement = next((f"{key} {show_score(value)}" for key, value in pair.agreement.items()), "-")
        for role, side in (("teacher", pair.teacher), ("student", pair.student)):
            dev = " / ".join(map(show_score, side.dev.values())) or "-"
            first = [task, f"{role}: {side.model}", pair.metric or "-", dev, agreement if side is pair.student else ""]
            rows.append([*first, f"{side.megabytes:,.1f}", f"{side.milliseconds:.1f}"])
    return rows
