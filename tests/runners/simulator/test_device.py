"""The simulated card itself: memory, faults, gaps and the arithmetic in which a GPU differs from a CPU."""

import signal

import ml_dtypes
import numpy as np
import pytest

from rocmfix.runners.simulator.target import Simulator
from tests.runners.simulator.handwritten import Unwritten, output_of, run_kernel

WRITE = "KERNEL(const long* index, float* y) { y[*index] = 1; }"
READ = "KERNEL(const long* index, const float* x, float* y) { *y = x[*index]; }"


def gap_of(result):
    return Simulator().gap(result.status, result.log)


@pytest.mark.parametrize(
    "dtype", [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
)
def test_unwritten_memory_is_nan(dtype):
    values = output_of(WRITE, np.int64([0]), Unwritten(100, dtype))
    assert np.isnan(values[4:]).all()


def test_unwritten_shared_memory_is_nan_in_every_block():
    source = """KERNEL(float* y) {
        __shared__ float shared[2];
        if (threadIdx.x == blockIdx.x) shared[threadIdx.x] = 7;
        __syncthreads();
        y[ID] = shared[threadIdx.x];
    }"""
    np.testing.assert_array_equal(output_of(source, Unwritten(4), work_items=4, block=2), [7, np.nan, np.nan, 7])


@pytest.mark.parametrize("index", [100, 128, 100_000, 2**32 - 1, -1, -100_000])
def test_a_write_outside_a_buffer_is_a_fault(index):
    result = run_kernel(WRITE, np.int64([index]), Unwritten(100))
    assert result.status == -signal.SIGABRT
    assert "Memory access fault in kernel probe" in result.log
    if index < 2**20:
        assert f"byte {4 * index} of a buffer of 400 bytes, which holds argument 1" in result.log


def test_a_short_read_past_a_buffer_gives_nan_and_a_long_one_faults():
    assert np.isnan(output_of(READ, np.int64([103]), np.zeros(100, np.float32), Unwritten(1)))
    assert "Memory access fault" in run_kernel(READ, np.int64([128]), np.zeros(100, np.float32), Unwritten(1)).log


def test_a_buffer_too_large_for_this_machine_is_a_gap():
    assert "too little memory" in gap_of(run_kernel(WRITE, np.int64([0]), Unwritten(2**44)))


def test_the_last_block_may_be_partial():
    source = "KERNEL(int* y) { __syncthreads(); y[blockIdx.x * 64 + threadIdx.x] = __ockl_get_local_size(0); }"
    sizes = output_of(
        source, Unwritten(150, np.int32), work_items=150, block=64, options=["-fno-offload-uniform-block"]
    )
    assert sizes.tolist() == [64] * 128 + [22] * 22


def test_vectors_need_no_alignment():
    source = """typedef float four __attribute__((ext_vector_type(4)));
    KERNEL(float* x, float* y) { *(four*)(y + 1) = *(four*)(x + 1) * 2; }"""
    assert output_of(source, np.arange(5, dtype=np.float32), Unwritten(5))[1:].tolist() == [2, 4, 6, 8]


def test_integer_division_never_traps():
    source = "KERNEL(int* a, int* b, int* y) { y[ID] = a[ID] / b[ID] + (unsigned)a[ID] % (unsigned)b[ID]; }"
    a, b = np.int32([7, 7, -(2**31), 9]), np.int32([2, 0, -1, 4])
    assert output_of(source, a, b, Unwritten(4, np.int32), work_items=4, block=4)[[0, 3]].tolist() == [4, 3]


def test_conversion_to_an_integer_saturates():
    x = np.float32([np.inf, -np.inf, np.nan, 3e9, -2.9])
    y = output_of("KERNEL(float* x, int* y) { y[ID] = x[ID]; }", x, Unwritten(5, np.int32), work_items=5, block=5)
    assert y.tolist() == [2**31 - 1, -(2**31), 0, 2**31 - 1, -2]


@pytest.mark.parametrize(("arch", "wave"), [("gfx90a", 64), ("gfx1100", 32), ("gfx1201", 32)])
def test_lanes_exchange_within_their_wave(arch, wave):
    source = """KERNEL(int* y) {
        __shared__ int shared[128];
        shared[threadIdx.x] = __shfl(ID, 3) + 1000 * __shfl_xor(ID, warpSize / 2);
        __syncthreads();
        y[ID] = shared[127 - threadIdx.x];
    }"""
    ids = np.arange(256)
    expected = (ids // wave * wave + 3 + 1000 * (ids ^ wave // 2)).reshape(2, 128)[:, ::-1]
    actual = output_of(source, Unwritten(256, np.int32), work_items=256, block=128, arch=arch)
    np.testing.assert_array_equal(actual, expected.ravel())


def test_atomic_sums_are_whole_and_repeatable():
    x = np.random.default_rng(0).normal(size=2**17).astype(np.float32)
    source = "KERNEL(float* x, float* y) { unsafeAtomicAdd(y, x[ID]); }"
    assert output_of(source, x, np.float32([0]), work_items=x.size, block=256) == np.cumsum(x)[-1]


@pytest.mark.parametrize(("name", "dtype"), [("fp8", ml_dtypes.float8_e4m3fnuz), ("bf8", ml_dtypes.float8_e5m2fnuz)])
def test_the_float8_instructions_of_gfx942(name, dtype):
    source = f"""KERNEL(float* x, float* y) {{
        int code = __builtin_amdgcn_cvt_pk_{name}_f32(x[ID], x[ID], 0, false);
        asm volatile("v_cvt_f32_{name} %0, %1 src0_sel:BYTE_0" : "=v"(y[ID]) : "v"(code));
    }}"""
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    actual = output_of(source, x, Unwritten(x.size), work_items=x.size, block=256, arch="gfx942")
    with np.errstate(invalid="ignore", over="ignore"):
        np.testing.assert_array_equal(actual, x.astype(dtype).astype(np.float32))


def test_events_count_work_and_not_time():
    times = [run_kernel(WRITE, np.int64([0]), Unwritten(1), work_items=count).milliseconds for count in (10, 10, 99)]
    assert 0 < times[0] == times[1] < times[2]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("*y = __builtin_amdgcn_s_getpc();", "amdgcn_s_getpc"),
        ('asm volatile("v_not_b32 %0, %1" : "=v"(*y) : "v"(*y));', "v_not_b32"),
        ("*y = ID % 2 ? __builtin_amdgcn_ds_swizzle(*y, 0x41f) : __shfl(*y + 1, 1);", "different exchanges"),
    ],
)
def test_what_the_simulator_lacks_is_a_gap(body, cause):
    result = run_kernel(f"KERNEL(int* y) {{ {body} }}", Unwritten(1, np.int32), work_items=2, block=2)
    assert cause in gap_of(result)


def test_a_code_object_runs_in_another_process_but_only_on_its_own_card():
    buffers = np.int64([0]), Unwritten(1)
    code = run_kernel(WRITE, *buffers).code
    assert output_of("", *buffers, code=code) == 1
    assert "status 209" in run_kernel("", *buffers, code=code, arch="gfx1100").log
    assert "status 200" in run_kernel("", *buffers, code=code[:-1] + b"\xaa").log
    assert "not compiled by this simulator" in gap_of(run_kernel("", *buffers, code=b"\x7fELF" + bytes(200)))
