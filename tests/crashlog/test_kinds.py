import io
import json
import re

import pytest

from rocmfix.commands.explain import explain
from rocmfix.crashlog import switches
from rocmfix.crashlog.kinds import KINDS
from rocmfix.crashlog.kinds.traces import UNKNOWN
from rocmfix.crashlog.reader import read_log
from rocmfix.errors import InputError
from rocmfix.inputs.settings import Settings
from rocmfix.report.crash_log import write_log
from rocmfix.rules.registry import BY_CODE
from tests.crashlog import logs
from tests.crashlog.logs import LOGS, WRAPPINGS, api, thrown, tuning
from tests.inputs.mutation import mutants, survivors

EACH_LOG = pytest.mark.parametrize(("kind", "owner", "words", "text"), LOGS, ids=[each[0] for each in LOGS])


@pytest.fixture
def said(tmp_path):
    def run(text, format="text", encoding="utf-8"):
        (tmp_path / "a.log").write_bytes(text.encode(encoding))
        result = explain(str(tmp_path / "a.log"), None, Settings())
        write_log(result.log, format, stream := io.StringIO(), result.next_steps)
        return stream.getvalue()

    return run


def settings(text):
    return [f"{each.name}={each.value}" for each in read_log(text).switches]


def test_every_kind_has_a_log():
    kinds = {(kind.name, kind.owner) for kind in KINDS if kind is not UNKNOWN}
    assert kinds == {each[:2] for each in LOGS}
    assert {code for kind in KINDS for code in kind.rules} <= set(BY_CODE)


def test_every_switch_has_its_effect_and_its_release():
    assert {each.partition("=")[0] for kind in KINDS for each in (*kind.switches, *kind.probes)} <= set(
        switches.EFFECTS
    )
    assert set(switches.EFFECTS) <= set(switches.FIRST_RELEASE)


@EACH_LOG
def test_owner_then_line_then_command(kind, owner, words, text, said):
    lines = said(text).splitlines()
    assert re.match(rf"The problem is (probably )?in (the )?{owner}: ", lines[0], re.I)
    assert words in next(line for line in lines if line.startswith("  > "))
    document = json.loads(said(text, "json"))
    assert (document["kind"], document["owner"]) == (kind, owner)
    assert lines[-1] == f"  {document['next_steps'][-1]['command']}"


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_every_kind_in_every_wrapping(wrapping):
    for kind, _, words, text in LOGS:
        log = read_log(WRAPPINGS[wrapping](text))
        assert log.kind.name == kind, text
        assert words in log.quote.replace("\\", "/")
        if wrapping not in ("windows", "one line", "in a cut dump"):
            assert log.quote == read_log(text).quote


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gb18030"])
def test_encodings(encoding, said):
    assert "> 段错误 (核心已转储)" in said("$ migraphx-driver perf 模型.onnx\n段错误 (核心已转储)\n", encoding=encoding)


def test_a_message_that_a_logger_wrapped():
    text = f"[01/02/26 03:04:05] ERROR    RuntimeError: Memory not available to\n{' ' * 29}allocate buffer: 64\n"
    assert read_log(text).quote == "ERROR RuntimeError: Memory not available to allocate buffer: 64"


@pytest.mark.parametrize("harmless", [logs.OPTION, logs.CACHE_MISS], ids=["option", "cache"])
def test_an_often_harmless_error_hides_no_other(harmless):
    log = read_log(harmless + logs.FAULT)
    assert (log.kind.name, log.arch, log.rule, log.other_lines) == ("memory-access-fault", None, None, ())
    assert "a new complaint" in read_log(harmless + api("program_run", "a new complaint")).quote


def test_a_warning_about_the_cpu_hides_no_error(said):
    assert said(logs.ON_CPU).endswith("rocmfix check model.onnx --via onnxruntime\n")
    assert read_log(logs.ON_CPU + logs.ORT).kind.name == "hidden-error"
    assert read_log(logs.ON_CPU + "FrobError: the frob is bent").kind is UNKNOWN
    with pytest.raises(InputError, match="not recognized"):
        read_log(logs.ON_CPU.replace("migraphx", "cuda"))


@pytest.mark.parametrize(
    ("before", "kind"),
    [("Done.", "crash-at-exit"), ("finished in 3 s", "crash-at-exit"), ("Done loading", "crash"), ("", "crash")],
)
def test_a_crash_is_at_exit_only_after_the_programs_last_words(before, kind):
    assert read_log(f"{logs.COMPILED}{before}\nSegmentation fault").kind.name == kind


@pytest.mark.parametrize("name", ["images", "main:#output_1"])
def test_a_callers_wrong_buffer_is_not_blamed_on_a_loop(name):
    assert read_log(thrown(f"Incorrect shape {{float_type, {{2}}, {{1}}}} for parameter: {name}")).rule is None


@pytest.mark.parametrize("length", [500, 5000])
def test_a_quote_keeps_the_message_after_a_long_preamble(length):
    line = f"RuntimeError: MIGraphX node {'x' * length} Status Message: the frob is bent"
    (quoted,) = read_log(line).other_lines
    assert quoted.startswith("RuntimeError: ")
    assert quoted.endswith("the frob is bent")
    assert len(quoted) < 2000


def test_a_second_failure_is_shown_too(said):
    assert re.search(r"> ImportError.*also +Memory access fault", said(logs.FAULT + logs.NO_LIBRARY), re.S)


def test_a_pass_under_a_long_dump(said):
    log = read_log(logs.dump(50_000) + logs.PASS)
    assert (log.stage, log.compiler_pass, log.onnx_operators) == ("compile", "simplify_reshapes", ("Add",))
    text = said(logs.dump(9) + logs.PASS)
    assert "last printed" not in text
    assert text.endswith("rocmfix check model.onnx --arch gfx90a\n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (logs.MLIR, ["MIGRAPHX_DISABLE_MLIR=1"]),
        (tuning("gpu::mlir_op"), ["MIGRAPHX_DISABLE_MLIR=1"]),
        (tuning("fused_reduce"), ["MIGRAPHX_DISABLE_REDUCE_FUSION=1"]),
        (tuning("pointwise"), ["MIGRAPHX_DISABLE_POINTWISE_FUSION=1"]),
        (logs.PASS, ["MIGRAPHX_DISABLE_PASSES=simplify_reshapes"]),
        (logs.PASS.replace("simplify_reshapes", "fuse_reduce"), ["MIGRAPHX_DISABLE_REDUCE_FUSION=1"]),
        (logs.PASS.replace("simplify_reshapes", "gpu::lowering"), []),
        ("hipBlasLt call failed with status 3", ["MIGRAPHX_SET_GEMM_PROVIDER=rocblas"]),
        ("what(): MIOpen convolution : find convolution failed", []),
    ],
)
def test_the_switch_fits_the_failure(text, expected):
    assert settings(text) == expected


def test_a_switch_that_the_logs_release_lacks(said):
    assert "MIGRAPHX_DISABLE_PASSES" not in said(tuning("concat", "2_10_0"))
    assert "(ROCm 6.4 or later)" in said(tuning("concat", "2_18_0"))


@pytest.mark.parametrize(("arch", "offered"), [("gfx1101", "gfx1101"), ("gfx1036", "gfx1030"), ("gfx928", "gfx928")])
def test_the_logs_card_is_simulated(arch, offered, said):
    assert said(tuning("pointwise").replace("gfx1101", arch)).endswith(f"--arch {offered}\n")


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        (
            thrown("src/op/multibroadcast.hpp:8: compute_shape: input shape {2, 0} cannot be broadcasted to {2, 3}"),
            "empty-tensor",
        ),
        (thrown("src/op/multibroadcast.hpp:8: compute_shape: input shape {20} cannot be broadcasted to {3}"), None),
        ("error: local memory (70000) exceeds limit (65536) in 'k'\n" + thrown(logs.HIPRTC), "tile-too-large"),
        (api("parse_onnx", "src/onnx/onnx_parser.cpp:5: parse_graph: Unknown operator: DFT") + logs.FAULT, None),
    ],
)
def test_a_rule_explains_only_the_quoted_line(text, rule):
    assert read_log(text).rule == rule


def test_an_unknown_log_gets_its_most_telling_lines(said):
    noise = "".join(f"WARNING: step {each} failed, retrying\n" for each in "abcdefgh")
    text = f"loading with MIGraphX\n{noise}FrobError: the frob is bent\nbye\n"
    printed, document = said(text), json.loads(said(text, "json"))
    assert "not recognized" in printed.splitlines()[0]
    assert "  > FrobError: the frob is bent" in printed
    assert "bye" not in printed
    assert (document["kind"], document["owner"], len(document["other_lines"])) == (None, None, 5)


def test_another_programs_failure_is_refused_with_its_lines():
    with pytest.raises(InputError, match=r"not recognized.*KeyError: 'x'"):
        read_log("starting\nKeyError: 'x'\nSegmentation fault")


def test_a_model_in_place_of_the_log(case):
    with pytest.raises(InputError, match="binary file"):
        read_log(case("op_mish")[0].read_bytes().decode("utf-8", "replace"))


def test_mutated_logs_are_explained_or_refused():
    pieces = [*'\n\0:\\{}"| \x1b\udc80', "9" * 5000, '{"log":', "gfx", "Error ", "[0m"]
    read = list(survivors(read_log, mutants([each[3] for each in LOGS], pieces, 600)))
    assert len(read) > 300
    for log in read:
        write_log(log, "text", stream := io.StringIO(), ())
        assert stream.getvalue().replace("\n", "").isprintable()
