"""Edits make new models, and each knows which of the user's nodes its own stand for."""

import numpy as np
import pytest

from rocmfix.graph import infer, load
from rocmfix.graph.cut import cut
from rocmfix.rules import Repair, patch
from rocmfix.rules.site import GraphFacts
from tests.shared import text_model

DOUBLING = Repair(("Add",), lambda site, b: b.Neg(site.input(0) * -2), "double it")
CHAIN = "g (float[2] x) => (float[2] z) <float[2] w = {1, 2}> { [twice] y = Add(x, x) [scale] z = Mul(y, w) }"


def test_an_edit_leaves_the_origins_of_its_source_alone():
    model = load.load(text_model(CHAIN))
    edited = patch.apply(model, [patch.draft(DOUBLING, GraphFacts(model, infer.infer(model)), 0)])
    assert [edited.origin(index).name for index in range(3)] == ["twice", "twice", "scale"]
    assert list(model.origins) == ["twice", "scale"]
    with pytest.raises(TypeError):
        edited.origins["new"] = model.origin(0)


def test_a_piece_stores_its_constants_and_is_fed_the_rest():
    model = load.load(text_model(CHAIN))
    piece = cut(model, infer.infer(model), [1])
    assert (list(piece.inputs), piece.outputs, piece.origin(0).name) == (["y"], ["z"], "scale")
    np.testing.assert_array_equal(piece.stored_array("w"), [1, 2])
