"""What `deploy` puts where. Every package is held against ONNX Runtime, on inputs that it was not made with."""

import numpy as np
import onnx
import pytest

import rocmfix
from rocmfix.plan import planning, repairing
from tests import shared
from tests.commands.test_bounded import DECODER, with_weights
from tests.packages.support import DENSE, DETECTOR, deploy, deployed, devices, host_causes, manifest, shares, weighted
from tests.report.samples import rendered
from tests.runners import jobs
from tests.shared import normal, on_onnxruntime

SELECTED = """g (float[24,32] x) => (float[?,32] y, float[1,32] mean)
    <float zero = {0}, int64 first = {0}, int64[1] axes = {0}> {
    a = MatMul(x, w1)  score = Gather <axis = 1> (a, first)  keep = Greater(score, zero)  places = NonZero(keep)
    rows = Gather(places, first)  b = Gather(a, rows)  c = MatMul(b, w2)  y = Softmax <axis = 0> (c)
    mean = ReduceSum(c, axes) }"""


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "package"


def rows(*counts):
    return [{"x": normal(count, 32, seed=count)} for count in counts]


def test_a_model_that_can_be_repaired_is_one_program(folder):
    model = weighted("g (float[4,32] x) => (float[4,32] y) { a = MatMul(x, w1)  y = Mish(a) }", 18)
    report = deployed(model, folder)
    assert (devices(report), report.migraphx_share, len(report.changes)) == (["migraphx"], 1, 1)
    assert shares(model, folder, *rows(4)) == [1]
    assert jobs.ask(shared.engine(), folder / manifest(folder)["programs"][0]["file"]).failure is None


def test_a_detector_gives_the_originals_boxes_on_the_simulated_gpu(folder):
    model = weighted(DETECTOR)
    report = deployed(model, folder, arch="gfx90a")
    assert devices(report) == ["migraphx", "host"] and host_causes(report)["picked"] == "size"
    samples = [{"x": normal(1, 40, 32, seed=seed) * scale} for seed, scale in ((5, 1), (6, 0.2), (7, 0))]
    assert len({len(on_onnxruntime(model, each)[0]) for each in samples}) > 1
    assert min(shares(model, folder, *samples, target="sim")) >= 0.95
    assert not (folder / "cache").exists() and not report.migraphx.gpu_tested
    for form in ("text", "markdown", "html"):
        page = rendered([report], form)
        assert "host.onnx" in page and "data decides the size of its output" in page
    picture = page[page.index("<svg") : page.index("</svg>")]
    assert "MIGraphX: 9" in picture and "host: " in picture and "NonMaxSuppression" in picture


def test_a_long_model_is_one_program(folder):
    chain = " ".join(f"t{n + 1} = {'Neg' if n % 2 else 'Sin'}(t{n})" for n in range(1300))
    assert devices(deployed(weighted(f"g (float[2,3] t0) => (float[2,3] t1300) {{ {chain} }}"), folder)) == ["migraphx"]


def test_a_model_is_validated_and_simplified_once_however_many_parts_it_has(folder, monkeypatch):
    calls = []
    for module, name in ((planning, "refuse_invalid"), (repairing, "simplify")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, real=real: calls.append(real.__name__) or real(*given))
    model = weighted("""g (float[8,32] x, int64[1] k) => (float[8,32] y) {
        a = MatMul(x, w1)  top, places = TopK(a, k)  mean = ReduceMean <axes = [1]> (top)
        b = Sub(a, mean)  y = MatMul(b, w2) }""")
    assert devices(deployed(model, folder, values={"k": [3]})) == ["migraphx", "host", "migraphx"]
    assert calls == ["refuse_invalid", "simplify"]


def test_a_node_with_no_repair_goes_to_the_host_and_the_rest_returns(folder):
    model = weighted("""g (float[8,32] x, int64[1] k) => (float[8,32] y) {
        a = MatMul(x, w1)  top, places = TopK(a, k)  mean = ReduceMean <axes = [1]> (top)
        b = Sub(a, mean)  y = MatMul(b, w2) }""")
    report = deployed(model, folder, values={"k": [3]})
    assert devices(report) == ["migraphx", "host", "migraphx"]
    (fault,) = (each for each in report.profiles[0].parts[1].host_nodes if each.cause == "fault")
    assert (fault.node.name, fault.code) == ("top", "non-constant-argument")
    assert min(shares(model, folder, *({**rows(8)[0], "k": np.int64([k])} for k in (1, 9, 32)))) > 0.9


def test_heavy_work_after_a_size_that_data_decides_is_bounded(folder):
    model = weighted(SELECTED)
    assert deployed(model, folder).migraphx_share > 0.9
    samples = [{"x": normal(24, 32, seed=seed)} for seed in (3, 4)]
    assert min(shares(model, folder, *samples)) > 0.9


def test_a_host_parts_size_is_bounded_again_and_never_cut_short(folder):
    head = "wide = Squeeze(b)  kept = Gather(wide, rows)  d = MatMul(kept, w3)  found = Softmax <axis = 0> (d)"
    model = weighted(
        DETECTOR.replace("found = Gather(table, rows)", head).replace("{5}", "{30}").replace("?,4", "?,32")
    )
    samples = [{"x": normal(1, 40, 32, seed=1) * scale} for scale in (0.17, 0.19, 0, 3)]
    counts = [len(on_onnxruntime(model, each)[0]) for each in samples]
    assert 0 == counts[2] < counts[0] <= counts[1] <= 20 < counts[3]
    report = deployed(model, folder, inputs=samples[0], max_length=20)
    assert devices(report)[:3] == ["migraphx", "host", "migraphx"]
    *served, too_long = shares(model, folder, *samples, warns=1)
    assert min(served) > 0.9 and too_long == 0


def test_a_length_from_values_takes_max_length_and_a_longer_one_runs_on_the_host(folder):
    model = weighted("""g (int64 count, float[1,32] x) => (float[?,32] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] last = {1}> {
        at = Range(zero, count, one)  real = Cast <to = 1> (at)  column = Unsqueeze(real, last)  a = Add(x, column)
        y = MatMul(a, w1) }""")
    assert devices(deployed(model, folder, values={"count": 5}, max_length=8)) == ["migraphx"]
    samples = [{"count": np.array(count), **rows(1)[0]} for count in (0, 3, 8, 9, 40)]
    assert shares(model, folder, *samples, warns=1) == [1, 1, 1, 0, 0]


@pytest.mark.parametrize("opset", [10, 17])
def test_a_node_that_cannot_be_bounded_runs_on_the_host_at_its_true_size(folder, opset):
    model = weighted(
        """g (float[n,32] x) => (float[n,32] y) { a = MatMul(x, w1)  b = ai.onnx.ml.Normalizer <norm = "L1"> (a)
        t = Transpose(b)  c = ai.onnx.ml.Normalizer <norm = "L2"> (t)  d = Transpose(c)  e = Add(d, a)
        y = MatMul(e, w2) }""",
        opset,
        ai_onnx_ml=1,
    )
    report = deployed(model, folder, dims={"n": "1..12"})
    assert devices(report) == ["migraphx", "host", "migraphx"] and host_causes(report)["c"] == "unbounded"
    assert min(shares(model, folder, *rows(1, 2, 7, 12))) > 0.8


def test_a_list_of_sizes_gives_profiles_that_share_their_weights(folder):
    model = weighted(DENSE)
    report = deployed(model, folder, dims=["n=8,1,4"])
    assert [each.sizes for each in report.profiles] == ["n=1", "n=1..4", "n=1..8"]
    assert (folder / "weights.bin").stat().st_size == 2 * 32 * 32 * 4
    assert shares(model, folder, *rows(1, 3, 4, 5, 8, 9, 10), warns=1) == [1] * 5 + [0] * 2
    with rocmfix.load(folder, target="ref") as session:
        session.run(None, rows(3)[0])
        assert list(session._steps) == [report.profiles[1].parts[0].file]


def test_a_decoder_carries_its_caches_and_goes_on_past_their_end(folder):
    model = with_weights(DECODER)
    deployed(model, folder, dims={"batch": 1, "past": "0..12"})
    with rocmfix.load(folder, target="ref") as session, pytest.warns(RuntimeWarning, match="longer tensor") as warned:
        texts, on_migraphx = [], []
        for run in (session.run, lambda _names, feeds: on_onnxruntime(model, feeds)):
            keys = values = np.zeros((1, 0, 8), np.float32)
            tokens = [3]
            for _ in range(15):
                logits, keys, values, _ = run(
                    None,
                    {
                        "token": [tokens[-1:]] if not texts else np.int64([tokens[-1:]]),
                        "past_keys": keys,
                        "past_values": values,
                    },
                )
                tokens.append(int(logits.argmax()))
                on_migraphx.append(session.migraphx_share)
            texts.append(tokens)
    assert texts[0] == texts[1] and on_migraphx[:15] == [1] * 12 + [0] * 3 and len(warned) == 1


def test_a_cache_that_the_caller_shortens_is_padded_anew(folder):
    model = with_weights(DECODER)
    deployed(model, folder, dims={"batch": 1, "past": "0..6"})
    feeds = {"token": np.int64([[3]]), "past_keys": normal(1, 3, 8), "past_values": normal(1, 3, 8, seed=1)}
    with rocmfix.load(folder, target="ref") as session:
        _, keys, values, _ = session.run(None, feeds)
        feeds |= {"past_keys": keys[:, 1:3], "past_values": values[:, :2]}
        shared.assert_same_numbers(session.run(None, feeds), on_onnxruntime(model, feeds))
        with pytest.raises(rocmfix.InputError, match="cannot take these inputs"):
            session.run(None, feeds | {"past_values": values})


def test_random_numbers_are_drawn_in_each_run(folder):
    model = weighted("""g (float[8,32] x) => (float[8,32] y) {
        a = MatMul(x, w1)  noise = RandomNormalLike(a)  b = Add(a, noise)  y = MatMul(b, w2) }""")
    report = deployed(model, folder)
    assert (devices(report), host_causes(report)) == (["host", "migraphx"], {"noise": "random"})
    with rocmfix.load(folder, target="ref") as session:
        first, second = (session.run(["y"], rows(8)[0])[0] for _ in range(2))
    assert 0.5 < np.std(first - second) < 3


def test_a_pinned_input_may_be_left_out_and_another_value_is_still_right(folder):
    model = weighted("""g (float[4,32] x, bool flag) => (float[4,32] y, float[4,32] unwanted) { unwanted = Neg(x)
        y = If(flag) <then_branch = a () => (float[4,32] t) { t = MatMul(x, w1) },
                      else_branch = b () => (float[4,32] e) { e = Abs(x) }> }""")
    deployed(model, folder, pin={"flag": True}, keep_outputs="y")
    del model.graph.output[1]
    samples = [{**rows(4)[0], "flag": np.array(each)} for each in (True, False)]
    assert shares(model, folder, *samples, warns=1) == [1, 0]
    with rocmfix.load(folder, target="ref") as session:
        shared.assert_same_numbers(session.run(None, rows(4)[0]), on_onnxruntime(model, samples[0]))


def test_outputs_that_are_inputs_constants_scalars_and_sequences(folder):
    model = weighted("""g (float[8,32] x)
        => (float[8,32] x, int64[2] fixed, float total, bool[8,32] sign, seq(float) parts)
        <int64[2] fixed = {1, 2}, float zero = {0}> {
        a = MatMul(x, w1)  total = ReduceSum <keepdims = 0> (a)  sign = Less(a, zero)  parts = SplitToSequence(a) }""")
    assert deployed(model, folder).migraphx_share > 0.8
    (feeds,) = rows(8)  # ONNX Runtime 1.23 returns a view of an input, and does not keep it alive
    with rocmfix.load(folder, target="ref") as session:
        (*got, items), (*expected, their_items) = session.run(None, feeds), on_onnxruntime(model, feeds)
    shared.assert_same_numbers([*got, *items], [*expected, *their_items])


def test_external_weights_are_copied_so_that_the_package_can_move(folder, tmp_path):
    (tmp_path / "source").mkdir()
    onnx.save(weighted(DENSE), path := tmp_path / "source" / "m.onnx", save_as_external_data=True, location="data")
    deployed(path, folder, dims={"n": 4})
    path.with_name("data").unlink()
    assert shares(weighted(DENSE), folder.rename(tmp_path / "模型 moved"), *rows(4, 5), warns=1) == [1, 0]


def test_a_package_that_is_wrong_is_not_written(folder, monkeypatch):
    import rocmfix.packages.contents as contents

    real = contents._profile
    monkeypatch.setattr(contents, "_profile", lambda plan: {**real(plan), "crops": {}})
    report = deploy(weighted(DENSE), folder, dims={"n": "1..4"})
    assert (report.exit_status, report.errors[0].stage) == (1, "verify")
    assert not [each for each in folder.parent.iterdir() if each.name != "compiled"]


def test_an_invalid_model_is_refused(folder):
    report = deploy(weighted("g (float[4,5] x) => (float[4,32] y) { y = MatMul(x, w1) }"), folder)
    assert (report.exit_status, report.errors[0].node.name) == (1, "y")
    assert not folder.exists()


def test_only_a_package_is_ever_replaced(folder, monkeypatch):
    def refused(words, place=folder, source=None, force=True):
        with pytest.raises(rocmfix.InputError, match=words):
            deploy(source or weighted(DENSE), place, force=force, dims={"n": 2})

    folder.mkdir()
    (folder / "manifest.json").write_text('{"name": "a web application"}')
    refused("is not a package")
    refused("is a file", folder / "manifest.json")
    (folder / "manifest.json").unlink()
    deployed(weighted(DENSE), folder, dims={"n": 3})
    refused("--force", force=False)
    refused("one of the inputs", source=folder / "original.onnx")
    (folder / "notes.txt").write_text("mine")
    refused("notes.txt")
    (folder / "notes.txt").unlink()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("rocmfix.packages.verifying.Verifier.verify", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        deploy(weighted(DENSE), folder, force=True, dims={"n": 2})
    assert manifest(folder)["profiles"][0]["shapes"] == {"x": [3, 32]}
    deployed(weighted(DENSE), folder, force=True, dims={"n": 2})
    assert manifest(folder)["profiles"][0]["shapes"] == {"x": [2, 32]}
    assert {each.name for each in folder.parent.iterdir()} <= {"package", "compiled"}
