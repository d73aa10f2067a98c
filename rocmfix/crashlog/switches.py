"""The MIGRAPHX_* variables worth trying after a failure."""

from collections.abc import Iterable
from dataclasses import dataclass

from rocmfix.runners.migraphx.switches import FIRST_RELEASE, is_read_by, likeliest_first

EFFECTS = {
    "MIGRAPHX_DISABLE_MLIR": "uses MIOpen and the BLAS libraries in place of MLIR",
    "MIGRAPHX_DISABLE_REDUCE_FUSION": "does not fuse reductions",
    "MIGRAPHX_DISABLE_POINTWISE_FUSION": "does not fuse pointwise operators",
    "MIGRAPHX_DISABLE_MULTI_OUTPUT_FUSION": "makes no kernel with several outputs",
    "MIGRAPHX_DISABLE_MIOPEN_FUSION": "does not use MIOpen's fused convolutions",
    "MIGRAPHX_DISABLE_PASSES": "skips that pass",
    "MIGRAPHX_SET_GEMM_PROVIDER": "uses that library for matrix products",
    "MIGRAPHX_GPU_COMPILE_PARALLEL": "compiles one kernel at a time",
    "MIGRAPHX_TRACE_BENCHMARKING": "prints why each candidate failed",
    "MIGRAPHX_TRACE_EVAL": "prints each instruction before it runs",
    "MIGRAPHX_TIME_PASSES": "prints each pass that finishes",
}


@dataclass(frozen=True, kw_only=True)
class Switch:
    name: str
    value: str
    effect: str
    since: str
    """The first ROCm release that reads it."""


def offered(settings: Iterable[str], rocm: str | None) -> tuple[Switch, ...]:
    """Each setting is NAME=VALUE. Those that the log's release does not read are left out."""
    pairs = (setting.split("=") for setting in settings)
    return tuple(
        Switch(name=name, value=value, effect=EFFECTS[name], since=FIRST_RELEASE[name])
        for name, value in pairs
        if is_read_by(name, rocm)
    )


def for_pass(name: str) -> list[str]:
    """Nothing for a pass that the program cannot run without."""
    found = likeliest_first((), name, is_card=True)
    return [f"{key}={value}" for key, value in found if key in EFFECTS and value in ("1", name)]
