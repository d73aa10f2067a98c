"""A pattern for each of MIGraphX's finders that the speed-ups filter."""

import numpy as np


def add_patterns(forms):
    node = forms.node

    def constant(*shape):
        return forms.constant(forms.normal(*shape))

    def number(value):
        return forms.constant(np.float32(value))

    def matrix():
        return forms.input(4, 4)

    def convolved(image=None, channels=2):
        return node("Conv", image or forms.input(1, 2, 3, 3), constant(channels, 2, 1, 1))

    def spread(*shape):
        return node("Expand", forms.input(1, 4), forms.constant(np.int64(shape)))

    def halves(whole, axis=1):
        return node("Split", whole, outputs=2, axis=axis, num_outputs=2)

    def shifted():
        return node("Add", matrix(), constant(4))

    def per_channel():
        return node("Unsqueeze", constant(2), forms.constant(np.int64([1, 2])))

    def batch_of(each):
        return node("Expand", each, forms.constant(np.int64([2, 4, 4])))

    shared, gelu_input = matrix(), matrix()
    gate = node("Add", node("Erf", node("Div", gelu_input, number(np.sqrt(2)))), number(1))
    first, second = halves(convolved(channels=4))
    patterns = {
        "inner broadcast": node("Add", spread(4, 4), spread(4, 4)),
        "dot broadcast": node("MatMul", batch_of(matrix()), batch_of(matrix())),
        "two shifted sums": node("Add", shifted(), shifted()),
        "shifted twice": node("Add", shifted(), constant(4)),
        "sum of convolutions": node("Add", convolved(), convolved()),
        "products side by side": node("Max", *(node("MatMul", shared, constant(4, 4)) for _ in range(2))),
        "scaled convolution": node("Mul", convolved(), constant(2, 1, 1)),
        "scaled half": node("Max", node("Mul", first, per_channel()), second),
        "scaled product": node("Mul", node("MatMul", matrix(), constant(4, 4)), constant(4)),
        "half of a product": halves(node("MatMul", matrix(), matrix()))[0],
        "product of scaled": node("MatMul", node("Mul", matrix(), constant(4)), constant(4, 4)),
        "scaled sum": node("Mul", shifted(), constant(4)),
        "times one": node("Mul", matrix(), number(1)),
        "from zero": node("Sub", number(0), matrix()),
        "times zero": node("Mul", matrix(), number(0)),
        "no zero point": node("QuantizeLinear", matrix(), number(0.1), forms.constant(np.int8(0))),
        "product of shifted": node("MatMul", shifted(), constant(4, 4)),
        "convolution of shifted": convolved(node("Add", forms.input(1, 2, 3, 3), constant(2, 1, 1))),
        "divided": node("Div", matrix(), constant(4)),
        "subtracted": node("Sub", matrix(), constant(4)),
        "inverse root": node("Reciprocal", node("Sqrt", matrix())),
        "joined convolutions": node("Concat", convolved(), convolved(), axis=1),
        "joined activations": node("Concat", node("Relu", matrix()), node("Relu", matrix()), axis=1),
        "split and joined": node("Concat", *halves(node("Tanh", matrix())), matrix(), axis=1),
        "activated halves": node("Max", *(node("Relu", half) for half in halves(matrix()))),
        "turned half": node("Transpose", halves(matrix())[0]),
        "gelu": node("Mul", node("Mul", gelu_input, gate), number(0.5)),
    }
    forms.outputs.update(patterns)
