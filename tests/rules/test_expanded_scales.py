import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmfix.graph.load import load
from rocmfix.rules.vendor import expanded_scales
from tests import shared
from tests.rules.drawing import integers, scales
from tests.rules.harness import assert_repairs
from tests.shared import Const, node_model, normal


def product(depth, columns, *more, opset=21, **attributes):
    blocks = -(-depth // 32)
    inputs = normal(1, 2, depth), Const(integers(np.uint8, columns, blocks, 16)), scales(columns, blocks), *more
    form = {"K": depth, "N": columns, "bits": 4, "block_size": 32, **attributes}
    return node_model("MatMulNBits", *inputs, domain="com.microsoft", opset=opset, **form)


@given(st.sampled_from([32, 64, 72]), st.booleans(), st.booleans(), st.sampled_from([14, 21]))
def test_the_rewrite(depth, has_zeros, has_bias, opset):
    zeros = Const(integers(np.uint8, 4, -(-depth // 64))) if has_zeros else None
    bias = Const(normal(4)) if has_bias else None
    assert_repairs(*expanded_scales.RULE.precautions, *product(depth, 4, zeros, None, bias, opset=opset))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("opset", [14, 21])
def test_two_products_of_one_tensor_stay_packed_in_the_program(opset, out):
    proto, _ = product(256, 1024, opset=opset, accuracy_level=4)
    graph, proto.ir_version = proto.graph, 7
    graph.initializer.append(graph.initializer[0])
    graph.initializer[-1].name, graph.initializer[-1].raw_data = "other", graph.initializer[0].raw_data[::-1]
    graph.node.append(graph.node[0])
    graph.node[1].name, graph.node[1].input[1], graph.node[1].output[0] = "second", "other", "out1"
    graph.output.add(name="out1")
    assert shared.fix(proto, out).verdict == "pass"
    with shared.warm_context(arch="gfx90a").harness().compile(load(out)).saved() as program:
        program.seek(0)
        assert len(program.read()) < 1.5 * proto.ByteSize()


def test_check_warns_only_of_large_weights():
    assert "expanded-scales" in shared.codes(shared.check(product(4096, 4096)[0], compare=False))
    assert "expanded-scales" not in shared.codes(shared.check(product(64, 64)[0]))
