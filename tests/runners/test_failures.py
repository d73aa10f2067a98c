"""Naming a failure from what its process printed."""

import signal

import pytest

from rocmfix.runners.migraphx.outcome import read_failure
from rocmfix.runners.migraphx.worker.dumps import leaving_no_dump

BAD_ALLOC = "migraphx_program_compile: Error: std::bad_alloc\n"
FAULT = "Memory access fault by GPU node-2 (Agent handle: 0x55d0) on address 0x7f00. Reason: Page not present."


def failure(log, stage="compile", number=None):
    return read_failure(stage, log, timeout=None, signal_number=number)


def test_a_cards_fault_is_not_its_last_line():
    found = failure(f"{FAULT}\nFailed to create GPU core dump\nGPU core dump failed\n", "run", signal.SIGABRT)
    assert (found.kind, found.text) == ("crash", FAULT)


@pytest.mark.parametrize(("ending", "number"), [(BAD_ALLOC, None), ("", signal.SIGSEGV)])
def test_a_cards_kernel_compiler_is_quoted(ending, number):
    log = "In file included from main.cpp:2:\n/tmp/comgr-1a2b/include/migraphx/kernels/a.hpp:7:3: error: no such type\n"
    found = failure(f"{log}1 error generated.\n{ending}", number=number)
    assert (found.kind, found.signal, found.is_kernel_error) == ("exception", None, True)
    assert found.text == "migraphx/kernels/a.hpp:7:3: error: no such type"


def logged(text, level="ERROR"):
    """As MIGraphX 2.16 prints it."""
    mark = f"\x1b[31m2026-05-01 10:00:00.000001 [{level}] [/w/src/targets/gpu/compile_hip.cpp:175]"
    return "".join(f"{mark} {line}\x1b[0m\n" for line in text.splitlines())


@pytest.mark.parametrize("printed", [str, logged])
def test_a_card_names_the_innermost_pass(printed):
    said = "src/a.cpp:3: apply: no"
    passes = f'Error fuse_reduce: {said}\nDump: "/t/a.mxr"\nError fuse_pointwise_reduce: {said}\nDump: "/t/b.mxr"\n'
    found = failure(printed(passes) + f"migraphx_program_compile: Error: {said}\n")
    assert (found.compiler_pass, found.text) == ("fuse_reduce", said)


def test_the_kernel_compiler_is_read_behind_the_loggers_prefix():
    found = failure(logged("main.cpp:7:3: error: no such type\n1 error generated.", "WARN") + BAD_ALLOC)
    assert (found.is_kernel_error, found.text) == (True, "main.cpp:7:3: error: no such type")


def test_a_failed_compile_leaves_no_dump_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (folder := tmp_path / "migraphx").mkdir()
    (folder / "earlier1.mxr").touch()
    with pytest.raises(RuntimeError), leaving_no_dump():
        (folder / "fuse_reduce2.mxr").touch()
        raise RuntimeError
    assert [each.name for each in folder.iterdir()] == ["earlier1.mxr"]


def test_a_candidate_that_tuning_passed_over_is_not_the_cause():
    found = failure("error: bad tile\nmigraphx_program_compile: Error: src/a.cpp:3: apply: no\n")
    assert (found.text, found.is_kernel_error) == ("src/a.cpp:3: apply: no", False)


def test_a_lack_of_memory_is_still_one():
    assert failure(BAD_ALLOC).kind == "memory"


def test_a_kernel_errors_identity_ignores_sizes_types_and_names():
    def identity(message):
        return failure(f"ROCMFIX-SIM-KERNEL-ERROR: {message}\n{BAD_ALLOC}").identity

    too_large = identity("error: local memory (67582) exceeds limit (65536) in 'contiguous_kernel'")
    assert too_large == identity("main.cpp:9:1: error: local memory (131072) exceeds limit (65536) in 'add_kernel'")
    assert too_large != identity("error: local memory (8) is misaligned (4) in 'contiguous_kernel'")
    operands = "error: invalid operands to binary expression "
    assert identity(operands + "('float' and 'int')") == identity(operands + "('V' (aka 'vec<half, 4>') and 'int')")


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("python: src/param_utils.cpp:78: void f(): Assertion `a == b' failed.", True),
        ("f: Error: src/pass_manager.cpp:61: validate_pass: schedule pass produces invalid program", True),
        ("python: malloc.c:2617: sysmalloc: Assertion `old_top' failed.", False),
        ("f: Error: src/include/migraphx/check_shapes.hpp:220: same_dims: add: Dimensions do not match", False),
    ],
)
def test_checks_that_only_some_builds_make(log, expected):
    assert failure(log).is_assertion is expected
