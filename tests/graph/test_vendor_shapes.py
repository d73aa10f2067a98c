import pytest

from fixtures.genai_decoder import HEAD_SIZE, HEADS, VOCABULARY, genai_decoder
from rocmfix.graph import infer
from rocmfix.graph.cost import node_cost
from rocmfix.inputs.request import read_request
from rocmfix.inputs.settings import Settings
from rocmfix.passes.bound.rewrite import bounded
from tests.shared import reference


def decoder_request(past):
    dims = {"batch_size": "1", "sequence_length": "3", "past_sequence_length": past}
    request = read_request(genai_decoder(four_bit=True), Settings(dims=dims))
    return request, reference().trace(request.model, request.sample(request.sizes.filled()))


def test_every_shape_of_a_bounded_decoder_is_inferred():
    request, trace = decoder_request("0..9")
    model = bounded(request.model, request.sizes.known, request.ranges, None, trace.spec).model
    values = infer.infer(model)
    assert not values.complaints
    assert all(values.spec(name).dims is not None for name in model.producer)
    assert values.spec("logits").dims == (1, 3, VOCABULARY)


@pytest.mark.parametrize("past", [0, 20])
def test_grouped_attention_costs_its_two_products(past):
    request, trace = decoder_request(str(past))
    index = [node.op_type for node in request.model.nodes].index("GroupQueryAttention")
    assert node_cost(request.model, trace, index).product == 2 * HEADS * HEAD_SIZE * 3 * (past + 3)
