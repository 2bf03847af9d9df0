"""Private layers go with a head: tasks that share the head share them, and they last for as long as it does."""

from multihead.backbones.base import Backbone
from multihead.backbones.branch import Branch
from multihead.core.errors import ConfigError
from multihead.heads.base import Head


def branch_of(head: Head) -> Branch | None:
    return vars(head).get("private_branch")


def private_count(head: Head) -> int:
    branch = branch_of(head)
    return 0 if branch is None else branch.count


def set_branch(head: Head, branch: Branch | None) -> None:
    """It is no sublayer of the head, whose weights learn at another rate."""
    head.__dict__["private_branch"] = branch


def give_private_layers(task: str, head: Head, backbone: Backbone, count: int | None) -> None:
    """Copies the backbone's top layers for a built head, unless it has its own. None leaves it with what it has."""
    depth, top, present = backbone.info.depth, max(head.layers_read), private_count(head)
    if count is None or count == present:
        return
    if present:
        raise ConfigError(
            f"Task {task!r} has private_layers {count}, but goes on from a head that was trained on {present}. "
            "Leave the option out, or start a new task."
        )
    if count > depth:
        raise ConfigError(f"Task {task!r} has private_layers {count}, but the backbone has {depth} layers. Set fewer.")
    if top <= depth - count:
        raise ConfigError(
            f"The head of task {task!r} reads layer {top}, and its private layers would begin at {depth - count + 1}. "
            "Have it read a higher layer, or drop private_layers."
        )
    set_branch(head, Branch(backbone, count, top))
