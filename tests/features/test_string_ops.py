"""Each op on strings gives what TensorFlow's does, on any Unicode."""

import functools
from pathlib import Path

import pytest
import tensorflow as tf
from feature_helpers import StringOps
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tf2torch import Refusal
from tf2torch.features.ops.registry import text_ops

S = tf.strings
TRICKY = "aAzZkKsS09_ \t\n\v\f\r\x1c\x85\xa0\u2003,.-!'\\\0éÉßİ\u0131\u017fKΣ\u03c3ς東🙂\ufffd\ufffe\ufeff"
characters = st.one_of(st.sampled_from(TRICKY), st.characters(codec="utf-8"))
texts = st.lists(st.text(characters, max_size=12), min_size=1, max_size=6)
# Python and TensorFlow may know different versions of Unicode, and agree on this range.
old_texts = st.lists(
    st.text(st.sampled_from(TRICKY) | st.characters(max_codepoint=0x24F), max_size=12),
    min_size=1,
    max_size=4,
)


def dense(sparse):
    return tf.sparse.to_dense(sparse, "<none>")


def padded(ragged):
    return ragged.to_tensor("<none>" if ragged.dtype == tf.string else -1)


def split_v1(separators, **options):
    return lambda x: dense(tf.compat.v1.string_split(x, separators, **options))


def grams(widths, **options):
    return lambda x: padded(S.ngrams(S.split(x), widths, **options))


def two(x):
    return tf.stack([x, S.upper(x)], axis=1)


GROUPS = {
    "change": {
        "lower": S.lower,
        "upper": S.upper,
        "strip": S.strip,
        "characters": lambda x: S.length(x, unit="UTF8_CHAR"),
        "start": lambda x: S.substr(x, 0, 3),
        "letters": lambda x: S.substr(S.join([x, "ab"]), -2, 1, unit="UTF8_CHAR"),
        "rest": lambda x: S.substr(S.join(["a", x]), 1, -1),
        "halves": lambda x: S.join([S.substr(x, 0, 1), S.substr(x + "!", 1, 99)]),
        "joined": lambda x: S.join([x, S.upper(x)], "é"),
        "rows": lambda x: S.reduce_join(two(x), axis=1, separator=" "),
        "whole": lambda x: S.reduce_join(two(x), separator="|", keepdims=True),
        "is_a": lambda x: tf.equal(x, "a"),
        "is_lower": lambda x: tf.not_equal(x, S.lower(x)),
    },
    "split": {
        "words": lambda x: padded(S.split(x)),
        "first_words": lambda x: padded(S.split(x, maxsplit=1)),
        "at": lambda x: padded(S.split(x, " ")),
        "at_once": lambda x: padded(S.split(x, "é", maxsplit=1)),
        "any": split_v1(" ,é"),
        "any_kept": split_v1(" ,", skip_empty=False),
        "bytes": lambda x: padded(S.bytes_split(x)),
        "letters": lambda x: padded(S.unicode_split(x, "UTF-8")),
        "codes": lambda x: padded(S.unicode_decode(S.substr(x, 0, 4), "UTF-8")),
        "again": lambda x: S.unicode_encode(S.unicode_decode(x, "UTF-8"), "UTF-8"),
        "cut": lambda x: S.split(x).to_tensor("", shape=[None, 2]),
        "rejoined": lambda x: S.reduce_join(S.split(x), axis=1, separator="_"),
        "early": lambda x: padded(S.split(x)[:, :2]),
        "reversed": lambda x: padded(S.split(x)[:, ::-2]),
        "marked": lambda x: padded(tf.concat([S.split(x), x[:, None]], 1)),
        "grams": grams((1, 2, 3)),
        "padded_grams": grams(3, pad_values=("<", ">"), separator="|"),
        "short_grams": grams(3, preserve_short_sequences=True),
    },
    "hash": {
        "fast": lambda x: S.to_hash_bucket_fast(x, 2**62 + 1),
        "long": lambda x: S.to_hash_bucket_fast(S.join([x] * 9), 1000),
        "strong": lambda x: S.to_hash_bucket_strong(x, 2**62 + 1, [133, 2**62]),
        "old": lambda x: S.to_hash_bucket(x, 2**62 + 1),
        "cross": lambda x: tf.sparse.to_dense(
            tf.sparse.cross_hashed([S.split(x).to_sparse(), two(x)]), -1
        ),
        "named": lambda x: dense(tf.sparse.cross([S.split(x).to_sparse(), two(x)])),
    },
    "move": {
        "chosen": lambda x: tf.where(S.length(x) > 2, x, "short"),
        "turned": lambda x: tf.transpose(two(x))[::-1],
        "longer": lambda x: tf.concat([x, ["a", "b"]], 0),
        "distinct": lambda x: tf.unique(x)[0],
        "picked": lambda x: tf.gather(["even", "odd"], S.length(x) % 2),
        "kept": lambda x: tf.boolean_mask(x, S.length(x) > 1),
        "number": lambda x: S.as_string(S.length(x) - 3, width=4, fill="0"),
        "fraction": lambda x: S.as_string(tf.cast(S.length(x), tf.float32) / 8),
        "parsed": lambda x: S.to_number(S.as_string(S.length(x)) + ".5e1"),
        "truth": lambda x: S.as_string(S.length(x) > 1),
    },
}
PATTERNS = [
    (r"\s+", "_"),
    (r"\W", ""),
    (r"[^\d\s]$", "<\\0>"),
    (r"(?m)^.|.$", "."),
    (r"(?i)[k-s]é?", "\\\\"),
    (r"(?s)(.)(.)?", "\\2\\1"),
    (r"[[:punct:][:upper:]]", " "),
    (r"a*", "-"),
    (r"\b|z", "|"),
    (r"|a", "x"),
    (r"(?U)\w+\Q.-\E?", "w"),
    (r"(?:[a-z]+\.)+[^a]{1,2}", "host"),
    (r"(?:[a-z]|[0-9]|\w_)+", "name"),
    (r"[\x{3a3}-\x{3c2}\]]|\x85|\0", "?"),
]
GROUPS["regex"] = {
    f"pattern{'abcdefghijklmnop'[index]}": functools.partial(
        S.regex_replace, pattern=pattern, rewrite=rewrite
    )
    for index, (pattern, rewrite) in enumerate(PATTERNS)
} | {
    "first": lambda x: S.regex_replace(x, r"\S", "", replace_global=False),
    "matches": lambda x: S.regex_full_match(x, r"\w*\s?"),
}


@functools.cache
def converted(group):
    return StringOps(GROUPS[group])


@pytest.mark.parametrize("group", GROUPS)
@settings(max_examples=40)
@given(texts)
@example([""])
@example(["", " ", "a ", " a  b\tc ", "éé", "a,,b", "ab.cd.e\n", "\nK\n", TRICKY])
def test_ops_equal_tensorflow(group, batch):
    converted(group).check(batch)


@pytest.mark.covers(
    *(f"tf2torch>{op}" for op in ("PadRows", "RowCoordinates", "LongestRow"))
)
def test_the_parts_of_a_split():
    def words(x):
        return tf.compat.v1.string_split(x)

    functions = {
        "places": lambda x: words(x).indices + 0,
        "shape": lambda x: words(x).dense_shape + 0,
        "sizes": lambda x: padded(S.length(S.split(x))),
    }
    StringOps(functions).check(["a bc", "", "d"])


@pytest.mark.covers("RaggedRange")
def test_ranges_by_row():
    def ranges(step):
        return lambda x: padded(tf.ragged.range(S.length(x), 4, step))

    StringOps({"up": ranges(3), "down": ranges(-2)}).check(["", "abcd", "abcdefg", "a"])


def test_the_reference_lists_each_op_on_strings():
    page = (Path(__file__).parents[2] / "docs" / "features.md").read_text()
    ops = {op.removeprefix("text>") for op in text_ops() if "tf2torch>" not in op}
    assert {op for op in ops if f"`{op}`" not in page} == set()


def test_no_other_space_is_printable():
    spaces = (each for each in map(chr, range(0x110000)) if each.isspace())
    assert [each for each in spaces if each.isprintable()] == [" "]


def test_only_a_graph_that_hashes_needs_more_than_torch():
    assert "import farmhash" in converted("hash").source
    assert "pip install cityhash siphash24" in converted("hash").source
    for group in ("split", "regex"):
        source = converted(group).source
        assert not any(
            f"import {x}" in source for x in ("farmhash", "siphash", "numpy")
        )


def test_unicode_case_is_a_listed_difference():
    ops = StringOps(
        {"a": lambda x: S.lower(x, "utf-8"), "b": lambda x: S.upper(x, "utf-8")}
    )

    @given(old_texts)
    def agree(batch):
        ops.check(batch)

    agree()
    assert any("Unicode version" in text for text in ops.ported.conversion.differences)


@pytest.mark.slow
def test_unicode_classes_are_tensorflows():
    ops = StringOps({"a": lambda x: S.regex_replace(x, r"[^\p{L}\p{Greek}]|\pN", "")})
    ops.check(["".join(map(chr, range(start, start + 999))) for start in (1, 0x1E000)])


def test_numbers_are_parsed_as_tensorflow_does():
    ops = StringOps({"x": S.to_number})
    ops.check([" 1.5 ", "-2e3", "+.5", "inf", "0x1p3"])
    for text in ("", "1_000", "٣"):
        with pytest.raises(tf.errors.InvalidArgumentError):
            S.to_number(text)
        with pytest.raises(ValueError, match=r"number|convert"):
            ops.ported.features([text])


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (r"(a+)+b", "may never finish"),
        (r"(a*)*", "can match nothing"),
        (r"\C", "split a"),
    ],
)
def test_a_pattern_that_python_cannot_follow_is_refused(pattern, cause):
    with pytest.raises(Refusal, match=f"StaticRegexReplace at .*{cause}"):
        StringOps({"x": lambda x: S.length(S.regex_replace(x, pattern, ""))})


def test_patterns_and_words_stay_data():
    hostile = '"""\'\nimport os; os.abort() # {0} {x}'
    ops = StringOps({"x": lambda x: S.regex_replace(x, r'"""\n', hostile) + hostile})
    ops.check(['"""\n', "a"])
    assert "\nimport os" not in ops.source


@pytest.mark.parametrize("text", [r'\" + print(1) + "', "a\\", r"\n{x}'"])
def test_a_text_with_backslashes_stays_as_it_is(text):
    StringOps({"x": lambda x: S.join([x, text])}).check(["a"])
