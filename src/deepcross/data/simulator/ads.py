"""Two weeks of a search-ads log, with text, ids, tags, numbers and times.

The true logit sums:

- main effects of the user, the campaign, the product searched for, the tags, the match type, the position
  and the bid;
- the words that the query and the title share (a mistyped word counts as the word that was meant);
- campaign x match type: half the campaigns do well on exact matches and badly on broad ones, and half the
  reverse;
- position x match type: the top positions help an exact match far more than a broad one;
- user x campaign: each user is in one of four hidden segments, and each segment likes half the campaign
  topics and dislikes the rest;
- hour x tag: "sale" works in the evening and "new" in the morning.

A logistic model of the columns can express only the first item.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from deepcross.data.simulator.sampling import Floats, Ints, effect, side, zipf

_TOPICS = (
    "shoes boots sneakers sandals slippers loafers heels socks",
    "jacket coat sweater shirt jeans dress scarf gloves",
    "laptop monitor keyboard mouse printer tablet router webcam",
    "headphones speaker phone charger camera television microphone projector",
    "sofa table chair desk mattress lamp shelf wardrobe",
    "kettle blender toaster skillet knife oven mixer teapot",
    "tent backpack lantern hammock compass cooler kayak binoculars",
    "bicycle helmet treadmill dumbbells racket skateboard skis goggles",
    "drill hammer wrench ladder toolbox sander pliers screwdriver",
    "watch necklace bracelet earrings wallet handbag sunglasses belt",
    "shovel planter hose mower sprinkler grill wheelbarrow parasol",
    "puzzle doll blocks kite stroller crib scooter crayons",
)
_PRODUCTS = " ".join(_TOPICS)
_QUALITIES = (
    "black white red blue green grey pink brown yellow silver gold small large compact portable classic "
    "modern vintage luxury waterproof lightweight folding wooden leather steel handmade durable premium"
)
_INTENTS = "buy cheap best new used discount top order compare affordable quality find"
_ENDINGS = "sale online deals reviews price store delivery outlet offers nearby gift brands"
_LEADS = "shop discover explore browse get choose"
_PROMISES = "today now here direct instantly locally"
_TAGS = ("sale", "new", "free-shipping", "brand", "video", "local", "eco", "bestseller")
_MATCH_TYPES = ("exact", "phrase", "broad")

_USERS, _CAMPAIGNS = 20_000, 300
_PER_TOPIC = len(_TOPICS[0].split())
_START = np.datetime64("2025-03-03T00:00:00")
_HOURS = 14 * 24


def draw(rng: np.random.Generator, progress: Floats) -> tuple[pa.RecordBatch, Floats]:
    rows = len(progress)

    def chance(probability: float | Floats) -> NDArray[np.bool_]:
        return rng.random(rows) < probability

    def pick(words: str, probability: float = 1) -> Ints:
        return np.where(chance(probability), zipf(rng, rows, len(words.split()), 0.7), -1)

    seconds = _seconds(progress)
    user = zipf(rng, rows, _USERS, 1.15)
    campaign = zipf(rng, rows, _CAMPAIGNS, 0.9)
    topic = campaign % len(_TOPICS)
    match = rng.integers(len(_MATCH_TYPES), size=rows)
    tightness = 1.0 - match
    position = 1 + zipf(rng, rows, 8, 0.6)
    bid = np.round(0.05 + rng.lognormal(0.3 * effect("budget", campaign) - 0.05 * position, 0.4), 2)
    tagged = rng.random((rows, len(_TAGS))) < np.linspace(0.35, 0.08, len(_TAGS))

    # The ad comes first. The tighter its match type, the closer the query stays to its keyword.
    product = topic * _PER_TOPIC + zipf(rng, rows, _PER_TOPIC, 0.7)
    quality = pick(_QUALITIES, 0.7)
    wanted_product = np.where(chance(0.7 + 0.2 * tightness), product, pick(_PRODUCTS))
    wanted_quality = np.where(chance(0.5 + 0.2 * tightness), quality, pick(_QUALITIES, 0.5))
    overlap = 1.0 * (wanted_product == product) + ((wanted_quality == quality) & (quality >= 0))

    evening = np.cos(2 * np.pi * (seconds / 3600 - 20) / 24)
    height = 1.0 - np.log(position)
    logit = (
        0.25 * effect("user", user)
        + 0.3 * effect("campaign", campaign)
        + 0.2 * effect("product", wanted_product)
        + 0.15 * (tagged * effect("tag", np.arange(len(_TAGS)))).sum(axis=1)
        + 0.1 * tightness
        + 0.6 * height
        + 0.2 * np.log(bid)
        + 0.5 * overlap
        + 0.9 * side("campaign match", campaign) * tightness
        + 0.7 * height * tightness
        + 0.6 * side("taste", user % 4 + 4 * topic)
        + 0.8 * evening * (1.0 * tagged[:, 0] - tagged[:, 1])
    )

    query = (
        (_INTENTS, pick(_INTENTS, 0.35)),
        (_QUALITIES, wanted_quality),
        (_PRODUCTS, wanted_product),
        (_ENDINGS, pick(_ENDINGS, 0.3)),
    )
    keyword = (_words(_QUALITIES, quality), _words(_PRODUCTS, product))
    tags = (_words(tag, np.where(tagged[:, index], 0, -1)) for index, tag in enumerate(_TAGS))
    columns = {
        "time": pa.array(_START + seconds.astype("timedelta64[s]")),
        "user": _ids("u", user),
        "query": _join(" ", *(_words(words, index, mistyped=chance(0.02)) for words, index in query)),
        "keyword": _join(" ", *keyword),
        "title": _join(" ", _words(_LEADS, pick(_LEADS)), *keyword, _words(_PROMISES, pick(_PROMISES))),
        "match_type": pa.array(_MATCH_TYPES).take(match),
        "campaign": _ids("c", campaign),
        "tags": _join("|", *tags),
        "position": pa.array(position),
        "bid": pa.array(bid, mask=chance(0.02)),
    }
    return pa.record_batch(columns), logit


def _seconds(progress: Floats) -> Ints:
    """When each share of the traffic has passed. Traffic peaks in the afternoon."""
    traffic = 1 + 0.7 * np.cos(2 * np.pi * (np.arange(_HOURS) - 15) / 24)
    passed = np.append(0, traffic.cumsum()) / traffic.sum()
    return np.interp(progress, passed, np.linspace(0, _HOURS * 3600 - 1, _HOURS + 1)).astype(np.int64)


def _words(words: str, index: Ints, mistyped: NDArray[np.bool_] | bool = False) -> pa.Array:
    """The word at each index, or null for -1. A mistyped word has its second and third letters swapped."""
    right = words.split()
    wrong = [word[:1] + word[2:0:-1] + word[3:] for word in right]
    return pa.array(right + wrong).take(pa.array(index + len(right) * mistyped, mask=index < 0))


def _join(separator: str, *parts: pa.Array) -> pa.Array:
    """Join each row's parts, leaving out the nulls."""
    # Arrow's own null_handling="skip" drops a row whose parts are all null, so the first part is a blank.
    return pc.utf8_ltrim(pc.binary_join_element_wise("", *parts, separator, null_handling="skip"), separator)


def _ids(prefix: str, ranks: Ints) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(ranks + 1).cast(pa.string()), "")
