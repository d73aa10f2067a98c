"""Each class of operators, named once. A use that needs another set writes it as a union or difference of these.

Ranges and proofs rest on what each docstring says, so an operator joins a class only if that holds for it.
"""

# fmt: off

RESHAPES = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
"""They give the same elements in the same order."""
VIEWS = frozenset({"Expand", "Slice", "Split", "Transpose"})
"""MIGraphX copies nothing for these. It gives the same memory other strides."""
GATHERS = frozenset({"Gather", "GatherElements", "GatherND"})
SCATTERS = frozenset({"Scatter", "ScatterElements", "ScatterND"})
INDEXING = GATHERS | SCATTERS
MOVES = RESHAPES | VIEWS | GATHERS | {"Tile"}
"""Their outputs hold only values of their first input."""
COPIES = MOVES | {"Compress", "Concat", "DepthToSpace", "Dropout", "Pad", "SpaceToDepth", "Trilu", "Where"}
"""Each element of their result is a zero or an element of some input, whatever the values are."""
EXTREMES = frozenset({"Clip", "GlobalMaxPool", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu", "TopK"})
"""They choose among values by size."""
UNROUNDED = COPIES | EXTREMES | {"Abs", "Neg"}
"""They make no new digits, so they have no rounding error."""

CASTS = frozenset({"Cast", "CastLike"})
ROUNDINGS = frozenset({"Ceil", "Floor", "Round", "Sign"})
"""They give whole numbers."""
ARITHMETIC = frozenset({"Abs", "Add", "Div", "Max", "Min", "Mod", "Mul", "Neg", "Sub"})
"""What sizes and indices are computed with."""
ORDERINGS = frozenset({"Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
COMPARISONS = ORDERINGS | {"Equal"}
LOGIC = frozenset({"And", "Not", "Or", "Xor"})
BITWISE = frozenset({"BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"})
UNARY = CASTS | ROUNDINGS | {
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Celu", "Clip", "Cos", "Cosh", "Elu", "Erf",
    "Exp", "Expm1", "Gelu", "HardSigmoid", "HardSwish", "IsInf", "IsNaN", "LeakyRelu", "Log", "Log1p", "Mish", "Neg",
    "Not", "Reciprocal", "Relu", "Selu", "Shrink", "Sigmoid", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Swish",
    "Tan", "Tanh", "ThresholdedRelu",
}
"""Each element of the result follows from the element of the first input at the same place."""
BROADCASTING = ((ARITHMETIC | COMPARISONS | LOGIC | BITWISE) - UNARY) | {
    "BitShift", "Mean", "Pow", "PRelu", "Sum", "Where",
}
"""The same for several inputs, which they broadcast to one shape."""
COMMUTATIVE = frozenset({"Add", "And", "Equal", "Max", "Mean", "Min", "Mul", "Or", "Sum", "Xor"})
ELEMENTWISE = (ARITHMETIC - {"Mod"}) | {
    "Cast", "Ceil", "Clip", "Cos", "Erf", "Exp", "Floor", "Identity", "LeakyRelu", "Log", "Pow", "Reciprocal", "Relu",
    "Sigmoid", "Sin", "Softplus", "Sqrt", "Tanh",
}
"""The common unary and broadcasting operators on numbers. The rules about fusion were tried on these."""

MEANS = frozenset({"GlobalAveragePool", "ReduceMean"})
SUMS = frozenset({"CumSum", "ReduceL1", "ReduceL2", "ReduceSum", "ReduceSumSquare"})
REDUCTIONS = MEANS | (SUMS - {"CumSum"}) | {
    "GlobalMaxPool", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMin", "ReduceProd",
}
"""They make one element of whole axes."""
RANKINGS = frozenset({"ArgMax", "ArgMin", "TopK"})
SOFTMAXES = frozenset({"Hardmax", "LogSoftmax", "Softmax"})
POOLS = frozenset({"AveragePool", "LpPool", "MaxPool"})
RESIZES = frozenset({"Resize", "Upsample"})

CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "FusedConv": 1, "DeformConv": 1, "QLinearConv": 3}
"""For each, the position of its weights."""
PRODUCTS = frozenset({
    "DynamicQuantizeMatMul", "FusedGemm", "FusedMatMul", "Gemm", "MatMul", "MatMulInteger", "MatMulIntegerToFloat",
    "MatMulNBits", "QGemm", "QLinearMatMul",
})
"""Of matrices."""
PLAIN_LAYERS = frozenset({"Conv", "Gemm", "MatMul"})
"""Weighted sums of their first input, with the weights as the second."""
RECURRENT = frozenset({"DynamicQuantizeLSTM", "GRU", "LSTM", "RNN"})

CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})
SHAPE_OPS = frozenset({"Shape", "Size"})
SELECTORS = frozenset({"Compress", "NonMaxSuppression", "NonZero", "Unique"})
"""They keep some of their input, so they cannot give more than it has."""
RANDOM_OPS = frozenset({
    "Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike",
})
