"""The codes for what no other rule explains. The node is still located."""

from rocmfix.rules import Rule

_REPORT = "`fix` tries its general repairs. If none works, `bundle` makes a report for MIGraphX's maintainers."
_REPLACE = "Write this part of the model another way."


def _general(
    code: str, title: str, what: str, why: str, with_rocmfix: str = _REPORT, at_export: str = _REPLACE
) -> Rule:
    return Rule(
        code=code, title=title, what=what, why=why, releases="Any.", at_export=at_export, with_rocmfix=with_rocmfix
    )


_BY_STAGE = {
    "parse": _general(
        "parse-failure",
        "MIGraphX rejects the node while reading the model.",
        "Parsing throws an exception that no other rule explains.",
        "The parser covers only some of each operator's attributes, types and shapes.",
    ),
    "optimize": _general(
        "optimizer-failure",
        "MIGraphX's graph optimizer fails on this group of nodes.",
        "The model passes on `ref`, and fails in a GPU compile or under `--optimize`.",
        "Passes such as `simplify_reshapes` match patterns of several nodes, so the node often passes alone.",
    ),
    "compile": _general(
        "compile-failure",
        "MIGraphX cannot compile the node for the target.",
        "The model parses, and compiling throws an exception.",
        "A pass or a kernel generator does not handle this operator with these shapes or types.",
    ),
    "run": _general(
        "run-failure",
        "The compiled program fails when it runs.",
        "The model compiles, and running throws an exception.",
        "Some shapes and values are checked only at run time.",
    ),
}
_BY_KIND = {
    "crash": _general(
        "crash",
        "MIGraphX aborts or is killed by a signal.",
        "The process ends with SIGABRT, SIGSEGV, SIGFPE or SIGILL.",
        "An internal check failed, or memory was overrun. A build without assertions may give wrong numbers instead.",
    ),
    "hang": _general(
        "hang",
        "MIGraphX gives no answer in time.",
        "One call takes longer than `--timeout`.",
        "Some parsers emit an instruction for each element or repeat, and compile time grows with their square.",
        f"Raise `--timeout` if the model is only large. {_REPORT}",
    ),
    "memory": _general(
        "out-of-memory",
        "MIGraphX runs out of memory.",
        "An allocation fails, or the kernel kills the process.",
        "The node makes a huge tensor or index table, or a negative size is read as a huge one.",
        f"Try smaller input sizes, or raise `ROCMFIX_MEMORY_MB`. {_REPORT}",
    ),
}
WRONG_RESULT = _general(
    "wrong-result",
    "MIGraphX silently computes something else.",
    "The node's values, shape or type differ from ONNX Runtime's on the same inputs, with no error.",
    "The parser misreads the node, or the operator is implemented with other semantics.",
)
DRIFT = _general(
    "numerical-drift",
    "The outputs differ, though no node is wrong.",
    "Each node agrees with the reference on its own inputs, and the model's outputs do not.",
    "Rounding is amplified by a sensitive node, or tips a tie, a comparison or a quantization step the other way.",
    "It is a warning up to four times the model's own noise, and an error above that or under `--rtol` and `--atol`.",
    "Test the accuracy on real data.",
)
UNEXAMINED = _general(
    "unexamined",
    "Some nodes could not be examined.",
    "The reference cannot run a node, so its numbers go uncompared, and later nodes of unknown shape are skipped.",
    "It is a custom operator, or the sample's values are not valid for it.",
    "Pass a real sample with `--inputs` or `--value`.",
    "Record the custom operator's output shapes in the model.",
)
INVALID_MODEL = _general(
    "invalid-model",
    "The model is not valid ONNX.",
    "ONNX's checker or shape inference objects. Unless ONNX Runtime refuses too, it is only a warning.",
    "The exporter or a later edit of the graph wrote something that the standard does not allow.",
    "Nothing repairs it, since what the model should compute is undefined.",
    "Export again with a current exporter, and run `onnx.checker.check_model(model, full_check=True)`.",
)
FP16_ERROR = _general(
    "fp16-error",
    "Half precision changes the outputs a great deal.",
    "Under `--fp16` an output is NaN or infinite, or is out of tolerance.",
    "float16 holds three digits and nothing above 65,504.",
    "`check --fp16` names the first node, and `fix --fp16` keeps such nodes in float32.",
    "Keep normalisation and accumulation in float32, and convert only the rest.",
)
RULE_CRASHED = _general(
    "rule-crashed",
    "A rule of rocmfix crashed.",
    "One rule raised an exception on a valid node. The other rules were still applied.",
    "It is a bug in rocmfix, not in the model. A finding may lack its explanation, its prediction or its repair.",
    "Please report it, with the output of the same command under `ROCMFIX_DEBUG=1`.",
    "The model needs no change.",
)
RULES = (
    *_BY_STAGE.values(),
    *_BY_KIND.values(),
    WRONG_RESULT,
    DRIFT,
    UNEXAMINED,
    INVALID_MODEL,
    FP16_ERROR,
    RULE_CRASHED,
)


def for_failure(stage: str, kind: str) -> Rule:
    if stage == "optimize" and kind in ("exception", "crash"):
        return _BY_STAGE[stage]
    return _BY_KIND.get(kind) or _BY_STAGE.get(stage, _BY_STAGE["compile"])
