"""A table for a model that has an input for each column, as scikit-learn's pipelines do."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from workbench.arrays import Array
from workbench.data.dataset import is_labelled
from workbench.data.options import Options
from workbench.data.schema import Schema
from workbench.data.tables.columns import from_table
from workbench.data.tables.table import RawTable
from workbench.errors import FeedError, quoted
from workbench.graph.types import TensorType, ValueType


def feeds_in(
    table: RawTable, inputs: Mapping[str, ValueType], options: Options, schema: Schema
) -> tuple[dict[str, Array], Array | None]:
    """Also the labels, as the table names them, if a column is left for them."""
    written = {re.sub(r"\W", "_", name): name for name in table.names}  # as skl2onnx renames them
    columns = {name: name if table.has(name) else written.get(name, "") for name in inputs}
    if lacking := [name for name, column in columns.items() if not column]:
        if "input_ids" in lacking:
            raise FeedError("The model takes tokens. Say with text=... which column has the texts.")
        raise FeedError(
            f"The model has an input for each column, and {table.source} lacks {quoted(lacking)}. "
            "Add or rename them."
        )
    texts = [n for n, t in inputs.items() if isinstance(t, TensorType) and t.dtype.hasobject]
    # A table of text alone still needs a feature, for the labels to be read beside it.
    numbers = [name for name in inputs if name not in texts] or texts[:1]
    chosen = replace(
        options,
        features=[columns[name] for name in numbers],
        ignore=[*options.ignore, *(columns[name] for name in texts if name not in numbers)],
        categorical=[columns[name] for name in numbers if name in texts],
    )
    data = from_table(table, chosen, schema, TensorType(np.dtype(np.float64), None))
    feeds = {name: data.x[:, [place]] for place, name in enumerate(numbers)}
    for name in texts:
        codes, values = table.columns[table.find(columns[name])].texts()
        kept = np.isin(table.rows, data.provenance.table_rows)
        feeds[name] = np.array(values, object)[codes[kept], None]
    if not is_labelled(data):
        return feeds, None
    return feeds, np.array(data.class_names, object)[data.y] if data.class_names else data.y
