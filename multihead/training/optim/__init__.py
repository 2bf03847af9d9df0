"""From the tasks' gradients to an update of the weights."""
