from collections.abc import Iterator

import numpy as np

from rocmfix.graph.tensors import Array
from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Value, unknown

_MOST_COMPARISONS = 1 << 26
_MOST_PATTERNS = 256


def count_matches(site: Site, b: Builder) -> Value:
    if "pool_int64s" not in site.given:
        raise Refusal("its tokens are strings, which MIGraphX lacks; vectorize the text on the host")
    x, columns = site.input(0), np.array(site.attr("ngram_indexes"), np.int64)
    length, width = x.dim(-1), int(columns.max()) + 1
    tokens = b.Reshape(b.cast(x, np.int64), [-1, length, 1])
    counts, targets, work, patterns = [], [], 0, 0
    for first, grams in _levels(site):
        size = grams.shape[1]
        widest = min(site.attr("max_skip_count") + 1, (length - 1) // (size - 1)) if size > 1 else 1
        patterns += size if widest else 0
        work += widest * grams.size * tokens.dim(0) * length
        if work > _MOST_COMPARISONS or patterns > _MOST_PATTERNS:
            raise Refusal("comparing each n-gram at each position would cost too much; vectorize on the host")
        if widest:
            counts.append(_count(b, tokens, grams, widest))
            targets += columns[first : first + len(grams)].tolist()
    if len(set(targets)) < len(targets):
        raise Refusal("several n-grams share one output column")
    # Columns that no n-gram feeds read the zeros at the end.
    sources = np.full(width, len(targets), np.int64)
    sources[targets] = np.arange(len(targets))
    result = b.Gather(b.concat([*counts, b.const(np.zeros((tokens.dim(0), 1), np.float32))], 1), sources, axis=1)
    if site.attr("mode") == "IDF":
        result = b.cast(b.Greater(result, 0), np.float32)
    if site.attr("mode") != "TF" and (weights := site.attr("weights")):
        if len(weights) != len(columns):
            raise Refusal("it does not have one weight for each n-gram")
        by_column = np.zeros(width, np.float32)
        by_column[columns] = weights
        result = result * by_column
    return b.reshape(result, (*x.shape[:-1], width))


def _levels(site: Site) -> Iterator[tuple[int, Array]]:
    """For each n that is counted: how many n-grams come before in the pool, and its own, one a row."""
    pool, starts, before = np.array(site.attr("pool_int64s"), np.int64), site.attr("ngram_counts"), 0
    for size, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1):
        if (end - start) % size:
            raise Refusal(f"its pool does not divide into {size}-grams")
        grams = pool[start:end].reshape(-1, size)
        if len(grams) and site.attr("min_gram_length") <= size <= site.attr("max_gram_length"):
            yield before, grams
        before += len(grams)


def _count(b: Builder, tokens: Value, grams: Array, widest: int) -> Value:
    """All gaps in one reduction. The GPU target fuses a sum of reductions into a kernel that does not compile."""
    steps, length = np.arange(grams.shape[1]), tokens.dim(1)
    places = np.concatenate(
        [np.arange(length - gap * steps[-1])[:, None] + gap * steps for gap in range(1, widest + 1)]
    )
    match, *others = (
        b.Equal(b.Gather(tokens, b.const(at, np.int32), axis=1), each)
        for at, each in zip(places.T, grams.T, strict=True)
    )
    for other in others:
        match = b.And(match, other)
    return b.ReduceSum(b.cast(match, np.float32), axes=[1], keepdims=0)


RULE = Rule(
    code="tf-idf-vectorizer",
    title="TfIdfVectorizer is not supported",
    what="Parsing stops with `Unknown operator: TfIdfVectorizer`.",
    why="It is a text operator from scikit-learn pipelines, and MIGraphX has none of those.",
    releases="No release up to ROCm 7.2 has it.",
    at_export="Vectorize on the host, and export only the model after the vectorizer.",
    with_rocmfix=f"""For integer tokens, `rocmfix fix` compares each n-gram at each position, up to
        {_MOST_COMPARISONS:,} comparisons. Strings cannot be mended.""",
    detect=unknown("TfIdfVectorizer", message="MIGraphX has no {op}, which counts n-grams of tokens."),
    log_pattern=r"Unknown operator: TfIdfVectorizer",
    repairs=(Repair(("TfIdfVectorizer",), count_matches, "compare each n-gram at each position, and count"),),
)
