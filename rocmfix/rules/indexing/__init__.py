"""Slice, Gather, scatter and their kin."""

from rocmfix.rules.indexing import (
    compress_constant_mask,
    cumsum_run_time_axis,
    eye_like_diagonal,
    gather_indices,
    reverse_sequence_lengths,
    scatter_indices,
    scatter_mean,
    slice_bounds,
    tensor_scatter,
    tf_idf_vectorizer,
    tile_many_repeats,
    trilu_multiplies,
)
from rocmfix.rules.rule import Rule

RULES: tuple[Rule, ...] = (
    compress_constant_mask.RULE,
    cumsum_run_time_axis.RULE,
    eye_like_diagonal.RULE,
    gather_indices.RULE,
    reverse_sequence_lengths.RULE,
    scatter_mean.RULE,
    scatter_indices.RULE,
    slice_bounds.RULE,
    tensor_scatter.RULE,
    tf_idf_vectorizer.RULE,
    tile_many_repeats.RULE,
    trilu_multiplies.RULE,
)
