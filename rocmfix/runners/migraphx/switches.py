"""The MIGRAPHX_* variables that turn a part of the compiler off, and so can avoid its faults."""

import os
from collections.abc import Collection, Iterator

from rocmfix.runners.migraphx import releases

FIRST_RELEASE = {
    "MIGRAPHX_DISABLE_MLIR": "6.0",
    "MIGRAPHX_DISABLE_REDUCE_FUSION": "5.6",
    "MIGRAPHX_DISABLE_POINTWISE_FUSION": "5.2",
    "MIGRAPHX_DISABLE_MULTI_OUTPUT_FUSION": "7.0",
    "MIGRAPHX_DISABLE_MIOPEN_FUSION": "5.2",
    "MIGRAPHX_DISABLE_MIOPEN_POOLING": "6.3",
    "MIGRAPHX_DISABLE_PASSES": "6.4",
    "MIGRAPHX_SET_GEMM_PROVIDER": "6.4",
    "MIGRAPHX_GPU_COMPILE_PARALLEL": "5.2",
    "MIGRAPHX_TRACE_BENCHMARKING": "6.1",
    "MIGRAPHX_TRACE_EVAL": "5.2",
    "MIGRAPHX_TIME_PASSES": "5.6",
}
"""The first ROCm release whose source reads each."""
_GONE_FROM = {"MIGRAPHX_DISABLE_MIOPEN_POOLING": "7.14"}
_PREFIX = "MIGRAPHX_DISABLE_"
_PASSES = f"{_PREFIX}PASSES"
_PRODUCTS = ("MatMul", "Gemm", "Einsum", "Conv", "QLinear", "Attention")
_BY_OPERATOR = (
    (("Reduce", "Global", "Softmax", "LogSoftmax", "LayerNorm", "InstanceNorm"), f"{_PREFIX}REDUCE_FUSION", "1"),
    (("MaxPool", "AveragePool"), f"{_PREFIX}MIOPEN_POOLING", "1"),
    (("Conv",), f"{_PREFIX}MIOPEN_FUSION", "1"),
    (("QuantizeLinear",), _PASSES, "simplify_qdq"),
)
# A program runs without these. The other passes make it runnable.
_OPTIONAL_PASSES = ("simplify_reshapes", "simplify_algebra", "propagate_precision", "fuse_concat", "split_reduce")


def in_use() -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if name.startswith(_PREFIX) and value}


def is_read_by(name: str, release: str | None) -> bool:
    """An unknown release may read any."""
    if release is None:
        return True
    is_gone = name in _GONE_FROM and releases.is_at_least(release, _GONE_FROM[name])
    return releases.is_at_least(release, FIRST_RELEASE[name]) and not is_gone


def likeliest_first(op_types: Collection[str], failed_pass: str | None, *, is_card: bool) -> list[tuple[str, str]]:
    """For a fault of these operators. `failed_pass` is known only for a failed compile."""
    found = _for_pass(failed_pass) if failed_pass and not failed_pass.startswith("gpu::") else []
    return list(dict.fromkeys(found or _for_operators(op_types, is_card=is_card)))


def _for_pass(name: str) -> list[tuple[str, str]]:
    if name == "fuse_pointwise":
        return [(f"{_PREFIX}MULTI_OUTPUT_FUSION", "1"), (f"{_PREFIX}POINTWISE_FUSION", "1")]
    if name == "fuse_reduce":
        return [(f"{_PREFIX}REDUCE_FUSION", "1")]
    return [(_PASSES, name)] if name in _OPTIONAL_PASSES else []


def _for_operators(op_types: Collection[str], *, is_card: bool) -> Iterator[tuple[str, str]]:
    if is_card and any(each.startswith(_PRODUCTS) for each in op_types):
        yield f"{_PREFIX}MLIR", "1"
        yield "MIGRAPHX_SET_GEMM_PROVIDER", "rocblas"
    for prefixes, name, value in _BY_OPERATOR:
        if any(each.startswith(prefixes) for each in op_types):
            yield name, value
    if len(op_types) > 1:
        yield f"{_PREFIX}POINTWISE_FUSION", "1"
    yield from ((_PASSES, name) for name in _OPTIONAL_PASSES[:2])
