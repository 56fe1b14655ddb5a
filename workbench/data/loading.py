"""Opens users' data."""

from typing import Any

import numpy as np

from workbench.data.dataset import Dataset
from workbench.errors import FileError, unknown_name
from workbench.files import as_path


def load(source: Any, label: str | None = None, *, model: Any = None) -> Dataset:
    """A dataset from a table, whose last column is the label unless `label` names another."""
    import pandas as pd

    try:
        table = source if isinstance(source, pd.DataFrame) else pd.read_csv(as_path(source))
        label = table.columns[-1] if label is None else label
        if label not in table:
            raise unknown_name("column", label, table.columns)
        x, y, names = table.drop(columns=label), table[label].to_numpy(), None
        if y.dtype.hasobject:
            names, y = np.unique(y, return_inverse=True)
        return Dataset(x.to_numpy(np.float32), y, feature_names=list(x), class_names=names)
    except (OSError, pd.errors.ParserError, UnicodeError) as error:
        raise FileError(f"Cannot read '{source}': {error}") from error
