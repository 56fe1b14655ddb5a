import numpy as np
import pytest

from tests.operators.ort.contrib import Draw, Use
from tests.support import assert_close
from workbench.errors import ModelError

CUTS = [
    {"tokenexp": "[a-zA-Z0-9_]+"},
    {"tokenexp": r"\b\w\w+\b"},
    {"tokenexp": "a|ab|b. "},
    {"tokenexp": r"\pL*"},
    {"tokenexp": ".", "mincharnum": 1},
    {"separators": [""], "mincharnum": 1},
    {"separators": [" "]},
    {"separators": [r"\.", " +", "a|ab"]},
    {"separators": ["[ ,]*"]},
]


def tokenized(texts, **attributes):
    attributes = {"mark": 0, "mincharnum": 1, "pad_value": "#", **attributes}
    return Use("Tokenizer", {"x": np.array(texts, object)}, attributes, (object,))


@pytest.mark.parametrize("cut", CUTS, ids=str)
def test_tokens_are_onnxruntimes(cut):
    for draw in map(Draw, range(20)):
        shape, longest = draw.pick((1,), (4,), (3, 2)), draw.pick(0, 3, 30, 30)
        lengths = draw.ints(0, longest, np.prod(shape))
        texts = ["".join(draw.pick(*"aabbZ1é語  .,\n") for _ in range(n)) for n in lengths]
        options = {"mark": draw.pick(0, 1), "mincharnum": draw.pick(1, 2, 3), **cut}
        use = tokenized(np.array(texts, object).reshape(shape), **options)
        assert_close(use.run(), use.expected())


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({}, "either tokenexp or separators"),
        ({"tokenexp": "a", "mincharnum": 0}, "mincharnum of at least 1"),
        ({"separators": [""], "mincharnum": 2}, "mincharnum of 1"),
        ({"tokenexp": "(?=a)"}, "RE2 cannot read the pattern"),
    ],
)
def test_settings_that_cut_nothing_are_refused(attributes, message):
    with pytest.raises(ModelError, match=message):
        tokenized(["a b"], **attributes).run()
