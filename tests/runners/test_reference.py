"""The reference is right where ONNX Runtime is not."""

import numpy as np

from rocmfix.graph.load import load
from tests import shared


def test_an_average_counts_the_padding_that_auto_pad_adds_at_the_end():
    pool = 'AveragePool <kernel_shape = [3, 3], auto_pad = "SAME_LOWER", strides = [2, 3], count_include_pad = 1>'
    model = shared.text_model(f"g (float[1,1,3,3] x) => (float[1,1,2,1] y) {{ y = {pool} (x) }}", 19)
    (y,) = shared.reference().run(load(model), {"x": np.ones((1, 1, 3, 3), np.float32)})
    np.testing.assert_allclose(y.ravel(), [2 / 3, 2 / 3], rtol=1e-6)
