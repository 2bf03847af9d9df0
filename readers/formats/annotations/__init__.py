"""What annotation tools export. Each becomes plain records, with these columns where the tool has them:

- `text`
- `label`: the text's class, or a list of its classes.
- `spans`: a list of `{"start", "end", "label"}`, in characters, each with its `text` if the tool wrote that down.
- `relations`: a list of `{"subject", "object", "label"}`, whose first two are `[start, end]`.
"""
