"""The keys under which a model's file says what its input and output mean."""

FEATURE_NAMES = "feature_names"
CLASS_NAMES = "class_names"
"""Both are lists in JSON."""

DATA_SCHEMA = "data_schema"
"""The rest of what is known of the data, as a JSON object."""

STANDARDIZES_INPUT = "standardizes_input"


ROLES = "workbench.roles"
"""The `Role` of each float tensor by name, which holds whatever numbers it is given later."""

CHOSEN = "workbench.chosen"
"""The names of tensors that are no weights, but are parameters by a user's wish."""

SHARING = "workbench.sharing"
"""How the parameters differ from the tensors that the file stores: a `Sharing`."""

SOURCE = "workbench.source"
"""What the exporter recorded of the source's tensors: a `Source`."""

ALIASES = "workbench.aliases"
"""The aliases that a model had when it was loaded."""

ADAPTERS = "workbench.adapters"
"""The `Adapter` of each adapted weight, by the weight's name."""

NEW_HEAD = "workbench.new_head"
"""The names of the parameters that `replace_head` made."""

UNROUNDED = "workbench.unrounded"
"""The floats that integer weights were rounded from, by the integers' name, where known."""

ROUNDED = "workbench.rounded"
"""In a session's graph: the `Rounding` by which floats stand for the file's integer weights."""

NODE_ID = "workbench.node_id"
"""In a node's `meta`: the id that it had before a free batch axis moved it to another position."""

TRAINING_INFO = "workbench.training_info"
"""The file's `training_info`, with what it needs of the model."""
