"""Keys in a graph's `meta`. Copies of a model share these values, so they are never mutated."""

SEPARATED = "workbench.separated"
"""The names of the parameters that the file had merged with an equal tensor."""

KNOWN_PARAMETERS = "workbench.known_parameters"
"""The names of tensors that stay parameters, whatever numbers they have been given."""

CHOSEN = "workbench.chosen"
"""The names of tensors that are no weights, but are parameters by a user's wish."""

ALIASES = "workbench.aliases"
"""The aliases that a model had before it was edited."""

ADAPTERS = "workbench.adapters"
"""The `Adapter` of each adapted weight, by the weight's name."""

NEW_HEAD = "workbench.new_head"
"""The names of the parameters that `replace_head` made."""

TRAINING_INFO = "workbench.training_info"
"""The file's `training_info`, with what it needs of the model."""
