"""The commands on the simulated GPU."""

import json
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import rocmfix
from fixtures.cases import GPU_CASES
from tests import shared
from tests.shared import blamed, check, cli, needs_new_reference, text_model

SIM = {"arch": "gfx90a", "timeout": 300}
# The simulator has no LRN for three axes.
GAP = "[gap] {} = LRN <size = 3> ({})"


def members(finding):
    return [each.name for each in finding.group or [finding.node]]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", GPU_CASES)
def test_a_fault_is_given_as_its_smallest_group_and_its_pass(name, case):
    model, sample = case(name)
    report, labels = check(model, inputs=sample, try_steps=False, **SIM), GPU_CASES[name]
    assert (report.migraphx.target, report.migraphx.arch, report.migraphx.gpu_tested) == ("sim", "gfx90a", False)
    if labels["migraphx"] == "ok":
        assert (report.verdict, report.coverage.whole_model) == ("pass", True)
        assert "simulated gfx90a: no real GPU" in report.summary
        return
    finding = report.errors[-1]
    assert len(report.errors) == labels.get("errors", 1)
    assert (finding.code, members(finding), finding.compiler_pass) == (
        labels["code"],
        labels["group"],
        labels.get("pass"),
    )
    assert ("AMD's builds have them off" in finding.message) == (name == "pointwise_repeated_broadcast")


@pytest.mark.sampled(6)
@pytest.mark.parametrize("name", GPU_CASES)
def test_fix_mends_each_fault_exactly_and_leaves_a_healthy_model_alone(name, case, out):
    model, sample = case(name)
    labels = GPU_CASES[name]
    report = shared.fix(model, out, inputs=sample, values=labels.get("values", {}), **SIM)
    assert (report.verdict, report.coverage.whole_model) == ("pass", True)
    if labels["migraphx"] == "ok":
        assert [each.rule for each in report.changes] == labels.get("repairs", [])
    else:
        assert report.changes
    assert all(each.exactness == "exact" for each in report.changes)
    if name != "int8_wide_product":  # ONNX Runtime saturates these sums on a CPU without VNNI
        feeds = dict(np.load(sample))
        shared.assert_same_numbers(shared.on_onnxruntime(out, feeds), shared.on_onnxruntime(model, feeds))


@needs_new_reference("loses the variance too")
def test_an_offset_that_attention_hands_on_is_repaired(case, out):
    model, sample = case("attention_block")
    assert [each.rule for each in shared.fix(model, out, inputs=sample).changes] == ["cancelled-variance"]
    feeds = dict(np.load(sample))
    feeds["v"] += 300
    assert blamed(check(model, inputs=feeds, try_steps=False, **SIM)) == ["norm"]
    assert check(out, inputs=feeds, try_steps=False, **SIM).verdict == "pass"


def long_chain(length, faults):
    """At each place in `faults`, an int64 division whose rounding the GPU pipeline loses."""
    steps = []
    for at in range(length):
        if at in faults:
            steps.append(f"[div{at}] q{at} = Div(t{at}, n) [mul{at}] m{at} = Mul(q{at}, n) t{at + 1} = Add(m{at}, k)")
        else:
            steps.append(f"t{at + 1} = Transpose(t{at})")
    head = f"g (int64[2,3] t0) => (int64[?,?] t{length}) <int64 n = {{7}}, int64 k = {{3}}>"
    return text_model(f"{head} {{ {' '.join(steps)} }}"), {"t0": np.int64([[10, 11, 12], [13, 15, 16]])}


def test_every_fused_fault_of_a_long_model_is_found_in_few_compiles(compiles):
    model, feeds = long_chain(150, {4, 45, 140})  # the second lies across a window's end
    report = check(model, inputs=feeds, try_steps=False, **SIM)
    assert [members(each) for each in report.errors] == [[f"div{at}", f"mul{at}"] for at in (4, 45, 140)]
    assert compiles().total() < 100


def test_a_healthy_model_is_compiled_once(compiles):
    model, feeds = long_chain(150, ())
    assert (check(model, inputs=feeds, **SIM).verdict, compiles().total()) == ("pass", 1)


def test_a_tie_does_not_excuse_a_fault_beside_it():
    model = text_model(
        """g (float[1,6] x, int64[4] i) => (int64[1,1] best, int64[4] y) <int64 n = {7}> {
        [tie] best = ArgMax <axis = 1> (x)  [div] q = Div(i, n)  [mul] y = Mul(q, n) }"""
    )
    report = check(model, inputs={"x": np.float32([[1, 5, 5, 2, 5, 0]]), "i": np.int64([8, 9, 10, 11])}, **SIM)
    assert [members(each) for each in report.errors] == [["div", "mul"]]


@needs_new_reference("refuses an LRN of three axes")
def test_a_gap_is_no_verdict_and_nothing_is_certified(out):
    model = text_model(f"g (float[1,4,6] x) => (float[1,4,6] y) {{ {GAP.format('y', 'x')} }}")
    for report in (check(model, **SIM), shared.fix(model, out, **SIM)):
        assert (report.exit_status, report.errors) == (3, ())
        assert "gap" in report.summary and "LRN" in report.summary
    assert not out.exists()


def test_a_gap_does_not_lose_the_faults_found_before_it():
    model = text_model(f"g (float[1,4,6] x) => (float[1,4,6] y) {{ [new] m = Mish(x) {GAP.format('y', 'm')} }}", 18)
    report = check(model, **SIM)
    assert (report.exit_status, blamed(report)) == (1, ["new"])


@pytest.mark.parametrize("flags", [["--arch", "MI210"], ["--target", "sim"], []])
def test_no_program_is_saved_from_the_simulator(flags, case, out):
    done = cli("freeze", case("concat_of_shared_adds")[0], "-o", out, "--save-mxr", out.with_suffix(".mxr"), *flags)
    assert done.returncode == 3 and "does not run on a GPU" in done.stderr
    assert not out.exists() and not out.with_suffix(".mxr").exists()


def test_a_dcu_is_said_to_be_the_nearest_card_and_the_next_step_keeps_it(case):
    report = rocmfix.check(case("matmul_of_two_reshapes")[0], arch="K100 AI")
    assert report.migraphx.arch == "gfx908"
    assert any("Hygon DCU, simulated as AMD's gfx908" in note for note in report.notes)
    assert "--arch 'K100 AI'" in report.next_steps[0].command


def test_without_the_simulator_the_next_step_installs_it(case, tmp_path):
    done = cli("check", case("conv_pool_head")[0], "--arch", "gfx90a", env={"XDG_CACHE_HOME": str(tmp_path)})
    assert done.returncode == 3
    assert done.stdout.splitlines()[-1].strip() == "rocmfix runtime install --simulator"


@pytest.mark.sampled(6)
@pytest.mark.parametrize("name", ["concat_of_mixed_casts", "reduce_then_wider_add", "topk_labels_int64"])
def test_a_bundle_holds_a_reproducer_that_fails_the_same_way(name, case, tmp_path):
    (model, sample), bundle, labels = case(name), tmp_path / "report.zip", GPU_CASES[name]
    (seen,) = rocmfix.bundle(model, bundle, inputs=sample, arch="gfx1100").errors
    with zipfile.ZipFile(bundle) as archive:
        archive.extractall(tmp_path / "unpacked")
        manifest, issue = json.loads(archive.read("manifest.json")), archive.read("ISSUE.md").decode()
    assert manifest["failures"][0]["reproducer"]["nodes"] == len(labels["group"])
    assert "No card was used" in issue and "gfx1100" in issue and labels.get("pass", "") in issue
    replayed = rocmfix.check(bundle)
    (again,) = replayed.errors
    assert replayed.migraphx.arch == "gfx1100"
    assert (again.code, again.compiler_pass, again.advice) == (seen.code, seen.compiler_pass, None)
    # The script asks for the card, which is not here.
    script = subprocess.run([sys.executable, tmp_path / "unpacked" / "repro.py"], capture_output=True, check=False)
    assert (manifest["migraphx_target"], script.returncode) == ("gpu", 3)
