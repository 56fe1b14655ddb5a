"""The keys under which a model's file says what its input and output mean."""

FEATURE_NAMES = "feature_names"
CLASS_NAMES = "class_names"
"""Both are lists in JSON."""

DATA_SCHEMA = "data_schema"
"""The rest of what is known of the data, as a JSON object."""

STANDARDIZES_INPUT = "standardizes_input"
