import re
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from helpers import batch_of, encoded, fitted

from deepcross.data.roles import Role
from deepcross.features import match
from deepcross.features.trigrams import trigrams
from deepcross.features.vocabulary import UNKNOWN

TEXTS = [
    "Red shoe", "", None, "a", " ... ", "Crème BRÛLÉE, à 5€!", "Красные КРОССОВКИ — йод", "红色运动鞋",
    "iPhone手机壳、鞋。", "\uff21\uff22\uff23\uff0c\uff11", "#1 c++ e-mail", "\U00020000\U00020001", "한국어 신발",
]  # fmt: skip


def words_of(text):
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text or "").lower())
    return [tokens_of(word) for word in re.findall(r"[^\W_]+", bare)]


def tokens_of(word):
    def ideograph(letter):
        return unicodedata.name(letter).startswith("CJK UNIFIED")

    marked, tokens = f"#{word}#", []
    for at in range(1, len(marked) - 1):
        tokens.append(marked[at - 1 : at + 2])
        if ideograph(marked[at]):
            tokens += [marked[at], marked[at - 1 : at + 1]][: 1 + ideograph(marked[at - 1])]
    return tokens


def cut(texts):
    rows, (data, starts, ends), _ = trigrams(batch_of(text=texts), "text")
    tokens = [data[start:end].tobytes().decode() for start, end in zip(starts, ends, strict=True)]
    return [tokens[rows[row] : rows[row + 1]] for row in range(len(texts))]


def test_trigrams_by_hand():
    assert cut(["Red shoe", "红鞋"]) == [
        ["#re", "red", "ed#", "#sh", "sho", "hoe", "oe#"],
        ["#红鞋", "红", "红鞋#", "鞋", "红鞋"],
    ]


def test_trigrams_equal_plain_python_together_and_alone():
    random = np.random.default_rng(0)
    texts = TEXTS + ["".join(random.choice(list("aB9éЖ鞋红 ,。"), size)) for size in random.integers(0, 12, 200)]
    expected = [[token for word in words_of(text) for token in word] for text in texts]
    assert cut(texts) == expected
    assert [cut(pa.array(texts).slice(at, 1))[0] for at in range(len(texts))] == expected


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
def test_a_slice_of_any_string_type_gives_its_own_trigrams(kind):
    texts = ["Red shoe", "BLUE hat", None, "@AZ[`az{"] * 50
    assert cut(pa.array(texts, kind).slice(197)) == [
        [t for word in words_of(text) for t in word] for text in texts[197:]
    ]


def test_a_new_word_keeps_the_trigrams_that_it_shares():
    encoder = fitted([Role("text", "text", "")], {"text": ["shoe"]})
    known, new = (encoded(encoder, text=[word]).bag_ids.tolist() for word in ("shoe", "SHOES"))
    assert new == [*known[:3], UNKNOWN, UNKNOWN]


def found_in(text, other):
    words, there = words_of(text), [token for word in words_of(other) for token in word]
    tokens = [token for word in words for token in word]
    scores = np.array([np.mean([token in there for token in word]) for word in words] or [0])
    first = min([there.index(token) for word in words for token in word[1:] if token in there], default=len(there))
    return [
        sum(token in there for token in tokens) / max(len(tokens), 1),
        *(scores.mean(), scores.min(), scores[0], scores[-1], (scores == 1).mean(), (scores >= 0.6).mean()),
        *((first + 1) / (len(there) + 1), np.log1p(len(words)), np.log1p(len(tokens))),
    ]


def test_match_features_equal_plain_python():
    random = np.random.default_rng(0)
    words = ["red", "shoe", "shoes", "reduced", "a", "红色", "红色鞋", "café", "cafe"]
    queries, titles = ([" ".join(random.choice(words, size)) for size in random.integers(0, 5, 100)] for _ in range(2))
    queries, titles = [*queries, None, "w77 w5"], [*titles, "red", " ".join(f"w{at}" for at in range(600))]
    [feature] = match.build([Role("query", "text", ""), Role("id", "category", ""), Role("title", "text", "")])
    expected = [found_in(query, title) + found_in(title, query) for query, title in zip(queries, titles, strict=True)]
    np.testing.assert_allclose(feature.floats(batch_of(query=queries, title=titles)), expected, rtol=1e-4)


@pytest.mark.parametrize(("texts", "on", "pairs"), [(1, True, 0), (3, True, 3), (3, False, 0)])
def test_each_pair_of_texts_is_matched(texts, on, pairs):
    columns = {name: ["red shoe"] for name in "abc"[:texts]}
    encoder = fitted([Role(name, "text", "") for name in columns], columns, match=on)
    assert sum(isinstance(feature, match.Match) for feature in encoder.features) == pairs
