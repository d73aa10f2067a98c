"""What stays on the card. The simulator logs each copy between it and the host."""

import os
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rocmfix
from rocmfix.runners.simulator.target import Simulator
from tests.machine.support import STANDIN, children, launcher
from tests.packages.support import deployed, devices, manifest, shares, weighted
from tests.shared import assert_same_numbers, normal, on_onnxruntime

# `memory` is fed again unchanged, as an encoder's keys are. `doubled` is named like a cache, and rewrites its input.
DECODER = """g (float[1,new,32] x, float[1,2,past,16] past_keys, float[1,2,past,16] past_other, float[1,32,32] memory)
    => (float[1,2,new,16] y, float[1,2,total,16] present_keys, float[1,2,total,16] present_doubled)
    <int64[4] heads = {0, 0, 2, 16}> {
    a = MatMul(x, w1)  b = MatMul(a, memory)  c = Reshape(b, heads)  keys = Transpose <perm = [0, 2, 1, 3]> (c)
    present_keys = Concat <axis = 2> (past_keys, keys)  turned = Transpose <perm = [0, 1, 3, 2]> (present_keys)
    scores = MatMul(keys, turned)  shares = Softmax(scores)  y = MatMul(shares, present_keys)
    twice = Add(past_other, past_other)  present_doubled = Concat <axis = 2> (twice, keys) }"""
MODEL = weighted(DECODER)
MEMORY = normal(1, 32, 32, seed=99) / 6
EMPTY = np.zeros((1, 2, 0, 16), np.float32)
POSITION_BYTES = 2 * 16 * 4


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder") / "package"
    deployed(MODEL, folder, dims={"new": "1..2", "past": "0..64"}, arch="gfx90a")
    return folder


@pytest.fixture
def session(package, copied):
    with rocmfix.load(package, arch="gfx90a", cache=package.parent / "compiled") as opened:
        yield opened


def feeds_for(past, seed=0, new=1):
    other = np.zeros((1, 2, past.shape[2], 16), np.float32)
    return {"x": normal(1, new, 32, seed=seed), "past_keys": past, "past_other": other, "memory": MEMORY.copy()}


def step(session, past, seed=0, new=1):
    """Holds the run against ONNX Runtime, and gives the new cache."""
    feeds = feeds_for(past, seed, new)
    got = session.run(["y", "present_keys"], feeds)
    assert_same_numbers(got, on_onnxruntime(MODEL, feeds)[:2])
    assert session.migraphx_share == 1
    assert all(type(each) is np.ndarray and each.flags.carray for each in got)
    return got[1]


def test_the_bytes_of_a_step_do_not_grow_with_the_cache(session, copied):
    cache, counts = step(session, step(session, EMPTY, new=2)), []
    for seed in range(1, 41):
        copied()
        cache = step(session, cache.copy(), seed)
        counts.append(copied())
    assert len(set(counts)) == 1 and POSITION_BYTES <= counts[0] < 8 * POSITION_BYTES, counts


def test_only_a_proven_append_is_put_together_on_the_host(package, session):
    assert manifest(package)["profiles"][0]["appends"] == {"present_keys": "past_keys"}
    feeds = feeds_for(normal(1, 2, 5, 16)) | {"past_other": normal(1, 2, 5, 16, seed=1)}
    assert_same_numbers(session.run(None, feeds), on_onnxruntime(MODEL, feeds))


def test_a_cache_may_be_edited_reordered_cut_and_kept(session):
    random, caches = np.random.default_rng(0), [step(session, EMPTY, new=2)]
    untouched = [caches[0].copy()]
    for seed in range(60):
        place = random.integers(len(caches)) if random.random() < 0.3 else len(caches) - 1
        cache, action = caches[place], random.choice(["keep", "edit", "reorder", "cut", "extend", "fortran"])
        if action == "edit":
            cache[0, 1, random.integers(cache.shape[2]), 3] = untouched[place][0, 1, 0, 3] + 1
            untouched[place] = cache.copy()
        cache = {
            "reorder": cache[:, ::-1],
            "cut": cache[:, :, : random.integers(cache.shape[2])],
            "extend": np.concatenate([cache, cache[:, :, :1]], axis=2),
            "fortran": np.asfortranarray(cache),
        }.get(action, cache)
        caches.append(step(session, cache[:, :, :50], seed, new=1 + seed % 2))
        untouched.append(caches[-1].copy())
    assert all(map(np.array_equal, caches, untouched))


def test_threads_may_share_a_session(session):
    def decode(seed):
        cache = EMPTY
        for count in range(6):
            cache = step(session, cache, seed + count)
        return cache.shape[2]

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(decode, [0, 10, 20])) == [6, 6, 6]


def test_an_ort_value_crosses_only_when_it_is_read(session, copied):
    plain, kept = step(session, EMPTY), []
    feeds = feeds_for(plain)
    for _ in range(10):
        copied()
        _, feeds["past_keys"], feeds["past_other"] = session.run_with_ort_values(None, feeds)
        last_step = copied()
        kept.append(feeds["past_keys"])
    assert last_step < POSITION_BYTES
    for value in kept:
        plain = on_onnxruntime(MODEL, feeds_for(plain))[1]
        assert_same_numbers([value.numpy()], [plain])
    assert copied() >= plain.nbytes


def test_a_binding_keeps_a_cache_on_the_card(session, copied):
    binding, expected = session.io_binding(), EMPTY
    binding.bind_output("present_keys", "cuda")
    for count in range(4):
        for name, array in feeds_for(expected).items():
            binding.bind_cpu_input(name, array)
        if count:
            binding.bind_ortvalue_input("past_keys", binding.get_outputs()[0])
            binding.get_outputs()[0].numpy()[...] = 0  # a copy, since the value is not on the CPU
            copied()
        session.run_with_iobinding(binding)
        expected = on_onnxruntime(MODEL, feeds_for(expected))[1]
    assert copied() < 2 * POSITION_BYTES
    assert_same_numbers(binding.copy_outputs_to_cpu(), [expected])


def test_a_value_on_the_card_serves_the_host_and_another_session(session, package):
    full = session.run_with_ort_values(["present_keys"], feeds_for(normal(1, 2, 63, 16)))[0]
    part = session.run_with_ort_values(["present_keys"], feeds_for(normal(1, 2, 3, 16)))[0]
    feeds = feeds_for(np.zeros((1, 2, 64, 16), np.float32)) | {"past_keys": full}
    with pytest.warns(RuntimeWarning):
        got = session.run(None, feeds)
    assert_same_numbers(got, on_onnxruntime(MODEL, feeds | {"past_keys": full.numpy()}))
    feeds = feeds_for(np.zeros((1, 2, 4, 16), np.float32)) | {"past_keys": part}
    with rocmfix.load(package, arch="gfx90a", cache=package.parent / "compiled") as other:
        got = other.run(None, feeds)
    assert_same_numbers(got, on_onnxruntime(MODEL, feeds | {"past_keys": part.numpy()}))


def test_a_crash_loses_the_values_on_the_card_and_no_array(package):
    before = set(children(os.getpid()))
    with rocmfix.load(package, arch="gfx90a", cache=package.parent / "compiled") as session:
        cache = step(session, EMPTY)
        (lost,) = session.run_with_ort_values(["present_keys"], feeds_for(cache))
        (worker,) = set(children(os.getpid())) - before
        os.kill(worker, 9)
        os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
        cache = step(session, cache)
        for use in (lost.numpy, lambda: session.run(None, feeds_for(cache) | {"past_keys": lost})):
            with pytest.raises(rocmfix.RocmfixError, match="was lost"):
                use()
        (unread,) = session.run_with_ort_values(["y"], feeds_for(cache))
    with pytest.raises(rocmfix.RocmfixError, match="closed"):
        unread.numpy()


DECODING = """
import numpy as np, os, sys
from runner import Session
session, feeds = Session(".", cache=sys.argv[2]), dict(np.load(sys.argv[1]))
for _ in range(5):
    open(os.environ["ROCMFIX_COPY_LOG"], "w").close()
    feeds["past_other"] = np.zeros_like(feeds["past_keys"])
    feeds["past_keys"], = session.run(["present_keys"], feeds)
assert session.migraphx_share == 1
np.save(sys.argv[1] + ".npy", feeds["past_keys"])
"""


@pytest.mark.parametrize("interface", ["C API", "Python module"])
def test_the_packages_own_runner_keeps_the_cache_on_the_card(package, copied, tmp_path, interface):
    simulator, expected = Simulator().own_install(None), normal(1, 2, 20, 16)
    np.savez(given := tmp_path / "in.npz", **feeds_for(expected))
    variables = {
        "PYTHONPATH": sysconfig.get_path("purelib"),
        "ROCMFIX_MIGRAPHX": simulator.path if interface == "C API" else str(STANDIN),
    }
    command = [launcher(tmp_path / "python", simulator), "-c", DECODING, given, package.parent / "compiled"]
    done = subprocess.run(command, cwd=package, env=os.environ | variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert POSITION_BYTES <= copied() < 8 * POSITION_BYTES
    for _ in range(5):
        expected = on_onnxruntime(MODEL, feeds_for(expected))[1]
    assert_same_numbers([np.load(f"{given}.npy")], [expected])


def test_parts_on_the_card_pass_their_tensors_there(tmp_path, copied):
    """Only one row visits the host, for a Det."""
    model = weighted("""g (float[256,32] x) => (float[1,32] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[3] squares = {2, 4, 4}> {
        a = MatMul(x, w1)  row = Slice(a, zero, one, zero)  small = Reshape(row, squares)  size = Det(small)
        same = Unique(size)  factor = ReduceSum(same)  b = Mul(a, factor)  c = MatMul(b, w2)  d = Tanh(c)
        y = ReduceMean <axes = [0]> (d) }""")
    assert devices(deployed(model, tmp_path / "package", arch="gfx90a")) == ["migraphx", "host", "migraphx"]
    with rocmfix.load(tmp_path / "package", arch="gfx90a") as session:
        session.run(None, {"x": normal(256, 32)})
        copied()
        got = session.run(None, feeds := {"x": normal(256, 32, seed=1)})
    assert feeds["x"].nbytes <= copied() < 1.1 * feeds["x"].nbytes
    assert_same_numbers(got, on_onnxruntime(model, feeds))


def test_an_output_may_be_an_input_a_constant_or_another_output(tmp_path):
    model = weighted("""g (float[4,32] x) => (float[4,32] y, float[4,32] again, float[4,32] same, float[32,32] fixed,
        float[32,4] turned, bool[4,32] above) {
        y = MatMul(x, w1)  again = Identity(y)  same = Identity(x)  fixed = Neg(w1)  turned = Transpose(y)
        above = Greater(y, x) }""")
    assert devices(deployed(model, tmp_path / "package", arch="gfx90a")) == ["migraphx"]
    samples = [{"x": normal(4, 32, seed=seed)} for seed in (1, 2, 2, 3)]
    assert shares(model, tmp_path / "package", *samples, target="sim") == [1] * 4
