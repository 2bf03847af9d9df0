"""What the terminal and the report both say about a plan, beside its numbers."""

from multihead.training.plan import Plan


def roles(plan: Plan, task: str) -> list[str]:
    held = {"reference": task == plan.sampling_reference, "auxiliary": plan.tasks[task].auxiliary}
    return [role for role, holds in held.items() if holds]


def remarks(plan: Plan) -> list[str]:
    """What a table of the tasks leaves unsaid, in sentences."""
    lines = [f"{' and '.join(one)} share each batch and its encoder pass." for one in plan.groups if len(one) > 1]
    if (width := max(phase.batches_per_step for phase in plan.phases)) > 1:
        lines.append(f"Each step takes up to {width} batches. The table counts a task's batches.")
    return [*lines, *plan.notes]
