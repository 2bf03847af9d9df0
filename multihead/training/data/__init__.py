"""From a task's reader to each step's batch."""
