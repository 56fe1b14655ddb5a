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
        (r"\p{Greek}+", "αβ", "ab"),
        (r"[\P{Han}]\p{Any}", "a漢", "漢a"),
        (r"a(?i)b", "aB", "AB"),
        (r"(?U)a+", "aa", "b"),
        (r"\C\C", "é", "e"),
        (r"a.", "a\udcff", "a"),
    ],
)
def test_patterns_mean_what_they_do_in_re2(pattern, matching, other):
    result = run_operator("RegexFullMatch", texts(matching, other), pattern=pattern)
    assert result.tolist() == [True, False]


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [("(a", "missing"), (r"(a)\1", "invalid escape"), (r"\p{Elvish}", "invalid character class")],
)
def test_a_bad_pattern_is_refused_with_the_reason_and_nothing_is_logged(pattern, reason, capfd):
    with pytest.raises(ModelError, match=rf"RegexFullMatch.*cannot read the pattern .* \({reason}"):
        run_operator("RegexFullMatch", texts("a"), pattern=pattern)
    assert capfd.readouterr() == ("", "")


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
