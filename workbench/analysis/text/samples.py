"""What samples that are texts have, beyond their feeds."""

from collections.abc import Mapping
from typing import cast

from workbench.analysis.text.tokens import Token, spelled
from workbench.arrays import Array
from workbench.data.dataset import Dataset
from workbench.data.text.feeding import Ragged
from workbench.data.text.texts import has_words
from workbench.graph.tokens import TokenInputs


class TextSamples:
    """By row of the data."""

    def __init__(self, data: Dataset, inputs: TokenInputs, columns: Mapping[str, Array]) -> None:
        assert data.text_format
        self.format, self.inputs = data.text_format, inputs
        (self.ids_name,) = inputs.named("ids")
        self.has_words = has_words(data)
        self._x, self._ids = data.x, cast(Ragged, columns[self.ids_name])
        self.lengths = self._ids.lengths

    def written(self, row: int) -> list[str]:
        """The text, or both of a pair."""
        sample = self._x[row]
        if self.has_words:
            return [" ".join(sample)]
        return [sample] if isinstance(sample, str) else list(sample)

    def tokens(self, row: int) -> list[Token]:
        """As the model gets them, without the padding."""
        return spelled(self.format.tokenizer, self._ids[row][: self.lengths[row]].tolist())
