"""AMD's verdict on a kernel, and the cache that keeps it."""

import os
import shutil
import time

import numpy as np
import pytest

from rocmfix.runners.simulator.target import Simulator
from tests.runners.simulator.handwritten import Unwritten, output_of, run_kernel, start_kernel

CONSTANT = "KERNEL(int* y) { *y = VALUE; }"
OUTPUT = Unwritten(1, np.int32)
NO_TOOL = "/nonexistent"
"""As the loader, it shows that a run compiled nothing."""


def constant(number):
    return {"options": [f"-DVALUE={number}"]}


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernels")
    output_of(CONSTANT, OUTPUT, cache=folder, **constant(1))
    return folder


@pytest.fixture
def cache(filled, tmp_path):
    """Holds the precompiled header, and the kernel that writes 1."""
    return shutil.copytree(filled, tmp_path / "kernels")


def kernel_entry(cache):
    return min(cache.iterdir(), key=lambda entry: entry.stat().st_size)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("*y = missing;", "error: use of undeclared identifier 'missing'"),
        ("__shared__ volatile int big[20000]; big[*y] = 1; *y = big[ID];", "error: local memory (80000) exceeds limit"),
    ],
)
def test_a_rejection_has_the_compilers_own_words_and_is_kept(cache, body, message):
    source = f"KERNEL(int* y) {{ {body} }}"
    first = run_kernel(source, OUTPUT, cache=cache)
    assert f"ROCMFIX-SIM-KERNEL-ERROR: {message}" in first.log
    assert "comgr-" not in first.log
    assert run_kernel(source, OUTPUT, cache=cache, loader=NO_TOOL) == first


def test_the_verdict_is_for_the_chosen_architecture():
    source = 'KERNEL(float* y) { asm volatile("v_add_f32 %0 %0 %0 row_bcast:15" : "=v"(*y) : "0"(*y)); }'
    assert run_kernel(source, Unwritten(1), arch="gfx90a").status == 0
    assert "ROCMFIX-SIM-KERNEL-ERROR" in run_kernel(source, Unwritten(1), arch="gfx1100").log


def test_options_and_headers_are_part_of_the_key(cache):
    assert output_of(CONSTANT, OUTPUT, cache=cache, loader=NO_TOOL, **constant(1)) == 1
    assert output_of(CONSTANT, OUTPUT, cache=cache, **constant(2)) == 2
    for number in (3, 4):
        headers = {"value.hpp": f"#define VALUE {number}\n"}
        assert output_of(f"#include <value.hpp>\n{CONSTANT}", OUTPUT, cache=cache, headers=headers) == number


@pytest.mark.parametrize("tool", ["loader", "linker"])
def test_a_failed_tool_is_a_gap_and_is_not_kept(cache, tool):
    result = run_kernel(CONSTANT, OUTPUT, cache=cache, **constant(2), **{tool: NO_TOOL})
    assert NO_TOOL in Simulator().gap(result.status, result.log)
    assert output_of(CONSTANT, OUTPUT, cache=cache, **constant(2)) == 2


@pytest.mark.parametrize("damage", [lambda _: b"", lambda data: data[:-9], lambda data: data[:99] + b"?" + data[100:]])
def test_a_damaged_entry_is_made_again(cache, damage):
    entry = kernel_entry(cache)
    entry.write_bytes(damage(entry.read_bytes()))
    assert output_of(CONSTANT, OUTPUT, cache=cache, **constant(1)) == 1
    assert output_of(CONSTANT, OUTPUT, cache=cache, loader=NO_TOOL, **constant(1)) == 1


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()  # permissions would not stop root
    assert output_of(CONSTANT, OUTPUT, cache=tmp_path / "file/kernels", **constant(1)) == 1


def test_concurrent_runs_compile_a_kernel_once(cache, tmp_path):
    real = dict(Simulator().own_install(None).environment)["ROCMFIX_SIM_LINKER"]
    linker, calls = tmp_path / "linker", tmp_path / "calls"
    linker.write_text(f'#!/bin/sh\necho call >> "{calls}"\nexec "{real}" "$@"\n')
    linker.chmod(0o755)
    runs = [start_kernel(CONSTANT, OUTPUT, cache=cache, linker=linker, **constant(2))[1] for _ in range(4)]
    assert [finish().arrays[0][0] for finish in runs] == [2] * 4
    assert calls.read_text() == "call\n"


def test_a_killed_run_blocks_nobody(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    process, finish = start_kernel(CONSTANT, OUTPUT, cache=cache, **constant(2))
    while process.poll() is None and not any(cache.glob("*.draft")):
        time.sleep(0.005)
    process.kill()
    finish()
    assert output_of(CONSTANT, OUTPUT, cache=cache, **constant(2)) == 2
    assert not any(cache.glob("*.draft"))


def test_the_least_recently_used_entries_go_when_the_cache_is_full(cache):
    stale = cache / "stale"
    stale.write_bytes(bytes(2**22))
    os.utime(stale, (0, 0))
    limit = sum(entry.stat().st_size for entry in cache.iterdir())
    assert output_of(CONSTANT, OUTPUT, cache=cache, cache_bytes=limit, **constant(2)) == 2
    assert not stale.exists()
    assert output_of(CONSTANT, OUTPUT, cache=cache, loader=NO_TOOL, **constant(1)) == 1
