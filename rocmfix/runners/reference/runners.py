"""Runs one small model on ONNX Runtime or onnx.reference. Imported only in the child process."""

import re
import warnings
from typing import Any

import numpy as np
import onnxruntime
from onnx import ModelProto

from rocmfix.graph import protos
from rocmfix.runners.reference.messages import CannotRun, NodeError

_NEWEST_SAFE_IR = 10
_NOT_THE_INPUTS = re.compile(r"NOT_IMPLEMENTED|bad_alloc|[Ff]ailed to allocate|not (?:yet )?(?:supported|implemented)")
_newest_opsets: dict[str, int] = {}


def lacking(text: str) -> CannotRun:
    """The runner lacks something that the model uses. It says nothing about the model."""
    return CannotRun(NodeError(text, rejected=False))


def open_session(proto: ModelProto, feeds: dict[str, Any], *, optimized: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Its fused int8 kernels saturate on some CPUs, which would count as the model's own noise.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimized else levels.ORT_DISABLE_ALL
    if sum(getattr(feed, "size", 0) for feed in feeds.values()) < 1 << 12 and len(proto.graph.node) < 32:
        options.intra_op_num_threads = 1
    try:
        return _session(proto, options)
    except Exception as error:
        raise lacking(_brief(error)) from None


def on_onnxruntime(session: Any, feeds: dict[str, Any]) -> list[Any]:
    try:
        results = session.run(None, feeds)
    except Exception as error:
        about_inputs = "while running" in str(error) and not _NOT_THE_INPUTS.search(str(error))
        raise CannotRun(NodeError(_brief(error), rejected=about_inputs)) from None
    # It hands float8 and the like back as plain bytes.
    if any(re.search(r"float[468]|bfloat|int[24]\)", output.type) for output in session.get_outputs()):
        raise lacking("ONNX Runtime cannot return this element type")
    return list(results)


def on_onnx_reference(proto: ModelProto, feeds: dict[str, Any]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            results = ReferenceEvaluator(proto).run(None, feeds)
    except Exception as error:
        raise lacking(_brief(error)) from None
    return [each if isinstance(each, list) or each is None else np.asarray(each) for each in results]


def _session(source: ModelProto, options: Any) -> Any:
    """ONNX Runtime refuses a newer opset outright, though most operators have not changed in it."""
    versions = {protos.domain_of(entry): entry.version for entry in source.opset_import}
    ir_version = source.ir_version
    try:
        source.ir_version = min(ir_version, _NEWEST_SAFE_IR)
        while True:
            _lower_opsets(source, versions)
            try:
                return onnxruntime.InferenceSession(source.SerializeToString(), options, ["CPUExecutionProvider"])
            except Exception as error:
                limit = re.search(r"support for domain (\S*) is till opset (\d+)", str(error))
                domain = limit and ("" if limit[1] == "ai.onnx" else limit[1])
                if not limit or domain is None or domain in _newest_opsets:
                    raise
                _newest_opsets[domain] = int(limit[2])
    finally:
        source.ir_version = ir_version
        for entry in source.opset_import:
            entry.version = versions[protos.domain_of(entry)]


def _lower_opsets(proto: ModelProto, versions: dict[str, int]) -> None:
    for entry in proto.opset_import:
        domain = protos.domain_of(entry)
        newest = _newest_opsets.get(domain, entry.version)
        if entry.version <= newest:
            continue
        for node in protos.all_nodes(proto.graph):
            schema = protos.find_schema(node, versions) if protos.domain_of(node) == domain else None
            if schema and schema.since_version > newest:
                raise lacking(f"ONNX Runtime does not know {node.op_type} of opset {schema.since_version}")
        entry.version = newest


def _brief(error: Exception) -> str:
    text = str(error).strip().rpartition("Status Message: ")[2]
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    # Drop the C++ location and signature that lead many messages.
    text = re.sub(r"^\S+\.(?:cc|h):\d+ (?:.* was false\. |[^\n]*?\)(?: const)?(?: \[with [^\n]*?\])? |\w+ )", "", text)
    return (text.splitlines() or [type(error).__name__])[0][:400].strip()
