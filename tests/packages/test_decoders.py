"""Language and speech models: one package gives ONNX Runtime's greedy text, with every step on MIGraphX."""

from functools import partial

import numpy as np
import pytest

import rocmfix
from fixtures import optimum_decoders
from fixtures.genai_decoder import genai_decoder
from fixtures.optimum_decoders import FRAMES, WIDTH, decoder_with_past, merged_decoder
from rocmfix.plan.profiles import profiles
from tests.packages.support import deployed, manifest, shares
from tests.shared import assert_same_numbers, normal, on_onnxruntime, text_model

SIZES = {"batch_size": 1, "sequence_length": "1..40", "past_sequence_length": "0..40"}


@pytest.fixture(autouse=True)
def short_chunks(monkeypatch):
    monkeypatch.setattr(profiles, "_CHUNK", 8)


def step(model, tokens, caches=None, mask=None):
    names = [each.name for each in model.graph.input if each.name.startswith("past")]
    shapes = [[dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in model.graph.input]
    _, heads, _, width = shapes[-1]
    caches = caches or [np.zeros((1, heads, 0, width), np.float32)] * len(names)
    past = caches[0].shape[2]
    feeds = {
        "input_ids": np.int64([tokens]),
        "attention_mask": np.ones((1, past + len(tokens)), np.int64) if mask is None else np.int64([mask]),
        "position_ids": np.arange(past, past + len(tokens))[None],
        **dict(zip(names, caches, strict=True)),
    }
    return {each.name: feeds[each.name] for each in model.graph.input}


def greedy(model, run, prompt, count):
    text, caches = [], None
    for _ in range(count):
        logits, *caches = run(step(model, text[-1:] or prompt, caches))
        text.append(int(logits[0, -1].argmax()))
    return text


def on_migraphx(session):
    def run(feeds):
        outputs = session.run(None, feeds)
        assert session.migraphx_share == 1
        return outputs

    return run


@pytest.mark.parametrize("build", [decoder_with_past, partial(genai_decoder, layers=1)], ids=["Optimum", "GenAI"])
def test_a_decoder_gets_a_program_for_single_tokens_and_runs_a_long_prompt_in_chunks(build, tmp_path, copied):
    model, prompt = build(), list(range(3, 22))
    report = deployed(model, tmp_path / "package", dims=SIZES, arch="gfx90a")
    assert [each["shapes"]["input_ids"] for each in manifest(tmp_path / "package")["profiles"]] == [[1, 1], [1, 8]]
    assert report.profiles[1].worst_at == "sequence_length=2, past_sequence_length=0"
    with rocmfix.load(tmp_path / "package", arch="gfx90a") as session:
        run = on_migraphx(session)
        assert_same_numbers(run(step(model, prompt)), on_onnxruntime(model, step(model, prompt)))
        assert greedy(model, run, prompt, 12) == greedy(model, lambda feeds: on_onnxruntime(model, feeds), prompt, 12)
        caches, counts = run(step(model, prompt))[1:], []
        for _ in range(12):
            copied()
            caches = run(step(model, [5], caches))[1:]
            counts.append(copied())
    assert len(set(counts[1:])) == 1 and counts[0] < sum(each.nbytes for each in caches) / 2


def test_a_fused_attention_that_writes_among_the_old_positions_gives_its_whole_cache(tmp_path):
    model, past = genai_decoder(layers=1), [normal(1, 2, 5, 16), normal(1, 2, 5, 16, seed=1)]
    deployed(model, tmp_path / "package", dims={**SIZES, "sequence_length": 1})
    assert len(manifest(tmp_path / "package")["profiles"][0]["appends"]) == 2
    samples = step(model, [5], past), step(model, [5], past, mask=[1, 1, 1, 0, 0, 0])
    assert shares(model, tmp_path / "package", *samples) == [1, 1]


def test_a_prompt_that_chunks_would_change_or_that_does_not_fit_runs_on_the_host(tmp_path):
    model = decoder_with_past()
    deployed(model, tmp_path / "package", dims=SIZES)
    past = [normal(1, 2, 30, 8), normal(1, 2, 30, 8, seed=1)]
    samples = [
        step(model, [5] * 6, mask=[0, 0, 1, 1, 1, 1]),
        step(model, [5] * 10, past),
        step(model, [5] * 12, mask=[0] * 9 + [1] * 3),
        step(model, [5] * 11, past),
    ]
    assert shares(model, tmp_path / "package", *samples, warns=1) == [1, 1, 0, 0]


def test_a_model_whose_tokens_see_later_ones_gets_a_program_for_whole_prompts(tmp_path):
    model = decoder_with_past(is_causal=False)
    deployed(model, tmp_path / "package", dims=SIZES)
    assert [each["chunking"] for each in manifest(tmp_path / "package")["profiles"]] == [None, None]
    assert shares(model, tmp_path / "package", step(model, list(range(30)))) == [1]


def test_a_model_that_changes_past_some_length_is_not_run_in_chunks(tmp_path):
    """As long-context models scale their positions. The first chunks alone do not show it."""
    model = text_model("""g (float[1,n,4] x, float[1,past,4] past_keys) => (float[1,n,4] y, float[1,?,4] present_keys)
        <int64 one = {1}, int64 limit = {30}, float plain = {1}, float scaled = {2}> {
        present_keys = Concat <axis = 1> (past_keys, x)  shape = Shape(present_keys)  total = Gather(shape, one)
        is_long = Greater(total, limit)  factor = Where(is_long, scaled, plain)  y = Mul(x, factor) }""")
    deployed(model, tmp_path / "package", dims={"n": "1..40", "past": "0..40"})
    feeds = {"x": normal(1, 35, 4), "past_keys": normal(1, 0, 4)}
    assert shares(model, tmp_path / "package", feeds) == [1]


def transcript(run, states):
    empty = np.zeros((1, 2, 0, 8), np.float32)
    feeds = dict.fromkeys(["past_key", "past_value", "past_encoder_key", "past_encoder_value"], empty)
    feeds |= {"input_ids": np.int64([[1, 2, 3]]), "encoder_hidden_states": states, "use_cache_branch": np.bool_([0])}
    text = []
    for _ in range(10):
        logits, key, value, encoder_key, encoder_value = run(feeds)
        text.append(int(logits[0, -1].argmax()))
        if not feeds["use_cache_branch"]:
            feeds |= {"past_encoder_key": encoder_key, "past_encoder_value": encoder_value}
        feeds |= {"input_ids": np.int64([text[-1:]]), "past_key": key, "past_value": value}
        feeds["use_cache_branch"] = np.bool_([1])
    return text


def test_a_merged_decoder_is_one_package_for_both_branches(tmp_path):
    model, states = merged_decoder(), normal(1, FRAMES, WIDTH)
    sizes = {"batch_size": 1, "sequence_length": "1..96", "past_sequence_length": "0..96", "frames_out": FRAMES}
    report = deployed(model, tmp_path / "package", dims=sizes, arch="gfx90a")
    assert {each.sizes.split(",")[0] for each in report.profiles} == {"use_cache_branch=false", "use_cache_branch=true"}
    (cached,) = (each for each in manifest(tmp_path / "package")["profiles"] if each["pinned"]["use_cache_branch"][0])
    assert cached["shapes"]["input_ids"] == [1, 1] and cached["shapes"]["past_key"][2] == optimum_decoders.POSITIONS
    with rocmfix.load(tmp_path / "package", arch="gfx90a") as session:
        assert transcript(on_migraphx(session), states) == transcript(lambda f: on_onnxruntime(model, f), states)
