"""The sizes that rocmfix chooses where the user gave none."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from fixtures.genai_decoder import HEAD_SIZE, POSITIONS, genai_decoder
from rocmfix.graph.load import load
from rocmfix.inputs import samples
from rocmfix.inputs.choice import extents
from rocmfix.inputs.choice.choosing import choose_sizes
from rocmfix.inputs.options import DeployOptions
from rocmfix.inputs.variants import read_profiles
from tests import shared
from tests.shared import normal, text_model


def weighted(graph, **shapes):
    model = text_model(graph)
    model.graph.initializer.extend(numpy_helper.from_array(normal(*shape), name) for name, shape in shapes.items())
    return model


def chosen(model, **options):
    choice = choose_sizes(read_profiles(model, DeployOptions(**options)), shared.reference())
    return choice and " ".join(choice.flags)


def encoder(positions, first=0, ids="batch,length", mask="batch,length"):
    return weighted(
        f"""g (int64[{ids}] ids, float[{mask}] mask) => (float[?,?,12] y)
        <int64 first = {{{first}}}, int64 one = {{1}}, int64[1] last = {{2}}> {{
        words = Gather(vocabulary, ids)  shape = Shape(ids)  count = Gather(shape, one)  end = Add(count, first)
        positions = Range(first, end, one)  places = Gather(table, positions)  sum = Add(words, places)
        column = Unsqueeze(mask, last)  y = Mul(sum, column) }}""",
        vocabulary=(50, 12),
        table=(positions, 12),
    )


def decoder(positions):
    """Merged, with a cache of the encoder's keys that only the second branch reads."""
    return weighted(
        """g (int64[b,new] ids, float[b,heard,8] encoder_hidden_states, float[b,past,8] past_keys,
              float[b,heard_out,8] past_encoder_keys, bool[1] cached) => (float[b,new,8] y, float[b,?,8] present)
        <int64[1] rows = {0}, int64[1] steps = {1}> {
        y, present = If(cached) <
          then_branch = later () => (float[] a, float[] a_keys) {
            start = Shape<start = 1, end = 2>(past_keys)  end = Add(start, steps)
            place = Slice(table, start, end, rows)
            word = Gather(vocabulary, ids)  key = Add(word, place)  a_keys = Concat<axis = 1>(past_keys, key)
            heard = ReduceMean<axes = [1]>(past_encoder_keys)  a = Add(key, heard) },
          else_branch = first () => (float[] b, float[] b_keys) {
            count = Shape<start = 1>(ids)  places = Slice(table, rows, count, rows)  words = Gather(vocabulary, ids)
            b_keys = Add(words, places)  mean = ReduceMean<axes = [1]>(encoder_hidden_states)
            b = Add(b_keys, mean) }> }""",
        vocabulary=(50, 8),
        table=(positions, 8),
    )


PATCHES = weighted(
    """g (float[n,c,h,w] x) => (float[n,4,?] y) <int64[3] flat = {0,4,-1}> {
    patches = Conv<strides = [14,14]>(x, kernel)  row = Reshape(patches, flat)  y = Add(row, table) }""",
    kernel=(4, 1, 14, 14),
    table=(4, 37 * 37),
)
SPEECH = weighted(
    """g (float[b,?,?] x) => (float[b,4,?] y) {
    half = Conv<strides = [2], pads = [1,1]>(x, kernel)  y = Add(half, table) }""",
    kernel=(4, 40, 3),
    table=(4, 750),
)
U_NET = text_model(
    """g (float[1,1,h,w] x) => (float[1,1,h,w] y) <float[4] scales = {1,1,16,16}> {
    small = MaxPool<kernel_shape = [16,16], strides = [16,16]>(x)  large = Resize(small, , scales)
    y = Add(x, large) }"""
)
CLASSIFIER = text_model("g (float[n,h,w,3] x) => (float[n,3] y) { y = ReduceMean<axes = [1,2], keepdims = 0>(x) }")
SPEAKER = weighted(
    """g (int64[1,phonemes] ids) => (float[?,4] y) <float zero = {0}, float one = {1}, int64[1] last = {1}> {
    words = Gather(vocabulary, ids)  guess = MatMul(words, durations)  share = Sigmoid(guess)  each = Ceil(share)
    total = ReduceSum<keepdims = 0>(each)  frames = Range(zero, total, one)  column = Unsqueeze(frames, last)
    y = MatMul(column, voice) }""",
    vocabulary=(30, 4),
    durations=(4, 1),
    voice=(1, 4),
)


def text_line(rows):
    return text_model(
        f"""g (float[1,1,?,?] x) => (float[1,1,?] y) <int64[1] height = {{2}}> {{
        small = MaxPool<kernel_shape = [16,4], strides = [16,4]>(x)
        row = AveragePool<kernel_shape = [{rows},1], strides = [{rows},1]>(small)  y = Squeeze(row, height) }}"""
    )


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (encoder(1000), "--dim batch=1..8 --dim length=1..512"),
        (encoder(77), "--dim batch=1..8 --dim length=1..77"),
        (encoder(202, first=2), "--dim batch=1..8 --dim length=1..200"),
        (encoder(300, ids="?,?", mask="?,?"), "--shape ids=1,1..300 --shape mask=1,1..300"),
        (PATCHES, "--shape x=1..8,1,518,518"),
        (SPEECH, "--shape x=1..8,40,1500"),
        (U_NET, "--shape x=1,1,32..1280:16,32..1280:16"),
        (CLASSIFIER, "--shape x=1..8,32..384,32..384,3"),
        (text_line(3), "--shape x=1,1,48,32..960"),
        (text_line(2), "--shape x=1,1,32,32..960"),
        (SPEAKER, "--dim phonemes=1..512 --max-length 2048"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_graph_and_the_roles_are_enough(model, flags):
    assert chosen(model) == flags


def test_a_decoder_gets_its_context_and_the_size_of_its_heads():
    flags = chosen(genai_decoder(open_head_size=True)).split()[1::2]
    assert set(flags) == {
        "batch_size=1",
        f"sequence_length=1..{POSITIONS}",
        f"past_sequence_length=0..{POSITIONS}",
        f"kv_cache_dim={HEAD_SIZE}",
    }


def test_a_merged_decoder_is_never_run_on_a_long_prompt(monkeypatch):
    reference, prompts = shared.reference(), []
    trace = reference.trace
    monkeypatch.setattr(
        reference,
        "trace",
        lambda model, feeds, **more: prompts.append(feeds["ids"].size) or trace(model, feeds, **more),
    )
    flags = chosen(decoder(448), shapes="encoder_hidden_states=1,1500,8")
    assert flags == "--dim new=1..448 --dim past=0..448 --dim heard_out=1500"
    assert "new=1..2048 --dim heard=1..1500 --dim past=0..2048 --dim heard_out=1..1500" in chosen(decoder(4096))
    assert max(prompts) <= 64


def test_what_the_user_gave_wins():
    assert chosen(encoder(1000), dims="length=1..20") == "--dim batch=1..8"
    assert chosen(SPEAKER, dims="phonemes=1..16") == "--max-length 64"
    assert chosen(SPEAKER, max_length=100) == "--dim phonemes=1..512"
    assert "--dim new=1..100 " in chosen(decoder(448), dims="past=0..100")


def test_lengths_get_the_room_before_the_batch(monkeypatch):
    one_text = 512 * 12 * 4
    monkeypatch.setattr(extents, "MOST_OUTPUT_BYTES", 3 * one_text)
    assert chosen(encoder(1000)) == "--dim batch=1..3 --dim length=1..512"
    monkeypatch.setattr(extents, "MOST_OUTPUT_BYTES", one_text // 2)
    assert chosen(encoder(1000)) == "--dim batch=1 --dim length=1..256"
    monkeypatch.setattr(extents, "MOST_WORK", 1)
    assert chosen(encoder(1000)) == "--dim batch=1 --dim length=1..128"


def test_a_model_that_runs_at_no_size_gets_no_choice():
    graph = "g (float[n,k] x) => (float[n,k] y) { a = Add(x, three)  y = Add(a, five) }"
    assert chosen(weighted(graph, three=(3,), five=(5,))) is None


@pytest.mark.parametrize(
    ("config", "length"),
    [
        (json.dumps({"hidden_size": 12, "vocab_size": 50, "max_position_embeddings": 700}), 700),
        (json.dumps({"model": {"hidden_size": 12, "context_length": 300}}), 300),
        (json.dumps({"hidden_size": 12, "max_position_embeddings": 1500}), 1000),
        (json.dumps({"hidden_size": 768, "max_position_embeddings": 300}), 512),
        (json.dumps({"hidden_size": 12, "max_position_embeddings": [{}], "n_positions": -1, "size": "x"}), 512),
        ('{"hidden_size": 12, "max_pos', 512),
        ("[" * 100_000, 512),
    ],
    ids=["own", "nested", "past the table", "unrelated", "odd values", "cut short", "too deep"],
)
def test_a_configuration_counts_only_if_it_describes_the_model(config, length, tmp_path):
    (tmp_path / "onnx").mkdir()
    onnx.save(encoder(1000), tmp_path / "onnx/model.onnx")
    (tmp_path / "config.json").write_text(config)
    (tmp_path / "tokenizer_config.json").write_text('{"model_max_length": 1000000000000000019884624838656}')
    (tmp_path / "preprocessor_config.json").write_bytes(np.arange(200, dtype=np.uint8).tobytes())
    assert chosen(tmp_path / "onnx/model.onnx", dims="batch=1") == f"--dim length=1..{length}"


def test_the_metadata_can_ask_for_a_larger_image():
    model = onnx.ModelProto.FromString(CLASSIFIER.SerializeToString())
    model.metadata_props.add(key="imgsz", value="[480, 640]")
    assert chosen(model, dims="n=1") == "--shape x=1,32..480,32..640,3"


def test_a_recurrent_layer_in_a_branch_gets_few_steps():
    graph = """g (float[1,frames,4] x, bool c) => (y) { t = Transpose <perm = [1, 0, 2]> (x)  y = If(c) <
        then_branch = a () => (u) { u = RNN <hidden_size = 4> (t, w, w) },
        else_branch = b () => (v) { v = RNN <hidden_size = 4> (t, w, w) }> }"""
    assert chosen(weighted(graph, w=(1, 4, 4))) == "--dim frames=1..128"


def test_a_style_is_made_up_small_because_it_steers_the_predicted_length():
    model = weighted(
        """g (float[1,64] style, float[1,64] sound) => (int64[?] frames, float[1,1] level, int64[?] places)
        <int64 zero = {0}, int64 one = {1}> {
        score = MatMul(style, table)  duration = Exp(score)  total = ReduceSum <keepdims = 0> (duration)
        end = Cast <to = 7> (total)  frames = Range(zero, end, one)
        level = MatMul(sound, table)  count = Size(level)  places = Range(zero, count, one) }""",
        table=(64, 1),
    )
    feeds = samples.generate(load(model), {"style": (1, 64), "sound": (1, 64)})
    assert feeds["style"].std() < 0.15 and feeds["sound"].std() > 0.7
