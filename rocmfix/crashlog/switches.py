"""The MIGRAPHX_* variables worth trying after a failure, and the first ROCm release whose source reads each."""

import re
from dataclasses import dataclass

from rocmfix.runners.migraphx.switches import likeliest_first

# Name: the first release, and what it does.
KNOWN = {
    "MIGRAPHX_DISABLE_MLIR": ("6.0", "uses MIOpen and the BLAS libraries in place of MLIR"),
    "MIGRAPHX_DISABLE_REDUCE_FUSION": ("5.6", "does not fuse reductions"),
    "MIGRAPHX_DISABLE_POINTWISE_FUSION": ("5.2", "does not fuse pointwise operators"),
    "MIGRAPHX_DISABLE_MULTI_OUTPUT_FUSION": ("7.0", "makes no kernel with several outputs"),
    "MIGRAPHX_DISABLE_MIOPEN_FUSION": ("5.2", "does not use MIOpen's fused convolutions"),
    "MIGRAPHX_DISABLE_PASSES": ("6.4", "skips that pass"),
    "MIGRAPHX_SET_GEMM_PROVIDER": ("6.4", "uses that library for matrix products"),
    "MIGRAPHX_GPU_COMPILE_PARALLEL": ("5.2", "compiles one kernel at a time"),
    "MIGRAPHX_TRACE_BENCHMARKING": ("6.1", "prints why each candidate failed"),
    "MIGRAPHX_TRACE_EVAL": ("5.2", "prints each instruction before it runs"),
    "MIGRAPHX_TIME_PASSES": ("5.6", "prints each pass that finishes"),
}


@dataclass(frozen=True, kw_only=True)
class Switch:
    name: str
    value: str
    effect: str
    since: str
    """The first ROCm release that reads it."""
    available: bool | None
    """Whether the log's release reads it. None where the log shows no release."""


def switch(setting: str, rocm: str | None) -> Switch:
    """`setting` is NAME=VALUE."""
    name, _, value = setting.partition("=")
    since, effect = KNOWN[name]
    available = _numbers(rocm) >= _numbers(since) if rocm else None
    return Switch(name=name, value=value, effect=effect, since=since, available=available)


def for_pass(name: str) -> list[str]:
    """Nothing for a pass that the program cannot run without."""
    found = likeliest_first((), name, is_card=True)
    return [f"{key}={value}" for key, value in found if key in KNOWN and value in ("1", name)]


def _numbers(release: str) -> list[int]:
    return [int(each) for each in re.findall("[0-9]+", release)]
