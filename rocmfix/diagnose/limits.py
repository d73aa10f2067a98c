"""Tells a fault of a node from a limit of this machine. Slow is not hung, and short of memory is not broken."""

import math

from onnx import ModelProto

from rocmfix.graph import infer
from rocmfix.graph.cost import Cost, model_cost
from rocmfix.graph.model import Model
from rocmfix.runners.memory import memory_limit_mb
from rocmfix.runners.migraphx.engine import Engine
from rocmfix.runners.migraphx.outcome import Failure

FEW_NODES = 64
_SMALL_MODEL = 256
_ENOUGH_MB = 1024
# Each is many times what a healthy job takes on a slow machine.
_SECONDS_A_JOB, _SECONDS_A_NODE, _SECONDS_AN_ELEMENT, _RUN_FACTOR = 1.0, 0.02, 2e-7, 10
_OPTIMIZED_FACTOR = 50
_NODES_A_STEP = 40
_BLOCKED_SECONDS = 60
_SECONDS_FOR_KERNELS, _SECONDS_A_KERNEL, _TUNING_SECONDS = 20, 1, 600


def _ample_seconds(engine: Engine, cost: Cost, stage: str) -> float:
    """The CPU time that no healthy stage needs for a model of this size."""
    nodes = cost.nodes + _NODES_A_STEP * cost.steps
    compiling = _SECONDS_A_NODE * nodes + _SECONDS_AN_ELEMENT * (cost.elements + 5 * cost.window)
    compiling *= _OPTIMIZED_FACTOR if stage != "parse" and (engine.optimize or engine.target.optimizes) else 1
    running = _RUN_FACTOR * engine.target.seconds(cost._replace(racing=0)) if stage == "run" else 0
    return _SECONDS_A_JOB + compiling + running


def _kernel_seconds(engine: Engine, cost: Cost) -> float:
    """What building kernels may add. Layers are tuned or folded, and nothing tells how long that takes."""
    if not engine.target.optimizes:
        return 0
    if cost.convolution or cost.product:
        return _TUNING_SECONDS
    return _SECONDS_FOR_KERNELS + _SECONDS_A_KERNEL * cost.nodes


def stage_timeouts(engine: Engine, model: Model) -> dict[str, float]:
    """Unless the user set a limit, a few nodes need not be waited for as long as a whole network."""
    if engine.has_own_timeout or len(model.nodes) > _SMALL_MODEL:
        return {}
    cost = model_cost(model, infer.infer(model))
    # The vendor's libraries build some kernels only in the first run.
    kernels = _kernel_seconds(engine, cost)
    added = {"parse": 0, "optimize": 0, "compile": kernels} | ({"run": kernels} if cost.sure else {})
    return {stage: math.ceil(3 * (_ample_seconds(engine, cost, stage) + more) + 5) for stage, more in added.items()}


def may_be_a_nodes_fault(engine: Engine, failure: Failure) -> bool:
    """Whether it is worth looking for the node: not even one with no work could be blamed otherwise."""
    return machine_limit(engine, Model(ModelProto()), failure) is None


def machine_limit(engine: Engine, model: Model, failure: Failure) -> str | None:
    """Why this failure of these nodes may be only the machine's."""
    if failure.is_timeout:
        is_stuck = engine.target.is_card and failure.stage == "run" and engine.timeout >= _BLOCKED_SECONDS
        cost = model_cost(model, infer.infer(model))
        ample = _ample_seconds(engine, cost, failure.stage)
        if failure.stage == "compile" and (failure.compiler_pass or "gpu::compile").startswith("gpu::compile"):
            ample += _kernel_seconds(engine, cost)
        has_worked = failure.cpu_seconds > ample
        if len(model.nodes) > FEW_NODES or not (is_stuck or has_worked):
            return f"MIGraphX did not finish its {failure.stage} stage in time; raise --timeout"
    elif failure.signal == "SIGKILL":
        return "the system ended MIGraphX, usually because the machine is out of memory"
    elif failure.kind in ("memory", "crash") and engine.target.memory_resource and memory_limit_mb() < _ENOUGH_MB:
        return f"MIGraphX cannot work in {memory_limit_mb()} MB; raise ROCMFIX_MEMORY_MB"
    return None
