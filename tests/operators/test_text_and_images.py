from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from tests.operators.running import run_operator, texts
from workbench.errors import ModelError


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (r"\w+", "a_1", "é"),
        (r"[^\W\d]+", "ab", "a1"),
        (r"\p{Lu}\pL+", "Éß", "éß"),
        (r"[[:alpha:]&&]+", "a&", "a:"),
        (r"[]a[]+", "[a]", "b"),
        (r"\Qa.b\E\x{e9}\z", "a.bé", "axbé"),
        (r"(?i)(?<word>é)\s", "É ", "é\v"),
        (r"a$\n?", "a", "a\n"),
        (r"a{,2}", "a{,2}", "aa"),
    ],
)
def test_patterns_mean_what_they_do_in_re2(pattern, matching, other):
    result = run_operator("RegexFullMatch", texts(matching, other), pattern=pattern)
    assert result.tolist() == [True, False]


def test_a_pattern_without_a_translation_is_refused():
    with pytest.raises(ModelError, match="Greek"):
        run_operator("RegexFullMatch", texts("a"), pattern=r"\p{Greek}")


def test_single_strings_join_and_split():
    joined = run_operator("StringConcat", np.array("a b", object), np.array(" c ", object))
    parts, count = run_operator("StringSplit", joined, maxsplit=1, count=2)
    assert (parts.tolist(), count.item()) == (["a", "b c"], 2)


def test_the_normalizer_drops_stop_words_and_changes_case_letter_by_letter():
    options = {"stopwords": ["über"], "case_change_action": "UPPER"}
    assert run_operator("StringNormalizer", texts("ÜBER", "süß"), **options).tolist() == ["SÜß"]


@pytest.mark.parametrize(
    ("mode", "expected"), [("TF", [3, 1, 2]), ("IDF", [30, 10, 20]), ("TFIDF", [90, 10, 40])]
)
def test_grams_of_words_are_counted_with_skips_and_weighted_by_their_place_in_the_pool(
    mode, expected
):
    pool = {"pool_strings": ["c", "a", "a", "b"], "ngram_counts": [0, 2]}
    sizes = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 1}
    columns = {"ngram_indexes": [1, 2, 0], "weights": [10.0, 20.0, 30.0]}
    result = run_operator("TfIdfVectorizer", texts(*"aabbc"), mode=mode, **pool, **sizes, **columns)
    assert result.tolist() == expected


def test_sixteen_bit_images_are_scaled_and_damaged_ones_come_out_empty():
    file = BytesIO()
    Image.fromarray(np.uint16([[0, 0x8000, 0xFFFF]])).save(file, "PNG")
    stream = np.frombuffer(file.getvalue(), np.uint8)
    pixels = run_operator("ImageDecoder", stream, pixel_format="Grayscale")
    assert pixels.tolist() == [[[0], [128], [255]]]
    assert run_operator("ImageDecoder", stream[:20]).shape == (0, 0, 3)
