"""Problems with the sizes of a model's inputs. The check raises these itself, so they need no detection."""

from rocmfix.rules import Rule

OPEN_DIMENSION = Rule(
    code="open-dimension",
    title="An input has an open dimension, which MIGraphX silently sets to 1.",
    what="The model compiles for a 1×1 image or a single token, or a pooling or Concat node fails on such sizes.",
    why="MIGraphX compiles for fixed shapes, and takes 1 for any size that it is not given.",
    releases="All.",
    at_export="Export without `dynamic_axes` or `dynamic_shapes`, or pass `map_input_dims` when you load the model.",
    with_rocmfix="Give the sizes with `--shape`, `--dim` or `--inputs`; `freeze` writes them into the model.",
    log_pattern=r"not enough padding for the given kernel size|all input dimensions should match",
    mended_by_freezing=True,
)
OPEN_BATCH = Rule(
    code="open-batch-dimension",
    title="The batch size is open, so MIGraphX compiles for a batch of 1.",
    what="The compiled program takes one sample at a time.",
    why="MIGraphX compiles for fixed shapes, and takes 1 for any size that it is not given.",
    releases="All.",
    at_export="Export with the batch size that you deploy.",
    with_rocmfix="`freeze --dim batch=1,4,8` writes one model for each size.",
    mended_by_freezing=True,
)
SHARED_NAME = Rule(
    code="shared-dimension-name",
    title="Axes of different sizes have the same name.",
    what="Setting the name gives every input the same size, and a Concat or Add then fails.",
    why="""In ONNX, axes with one name have one size. Exporters often call the axes of every level of a feature pyramid
        `height` and `width` all the same.""",
    releases="All: the fault is in the model.",
    at_export="Give each input's axes their own names in `dynamic_axes`.",
    with_rocmfix="Pass a `--shape` for each input. `rename-dims` writes a dynamic model with the names set apart.",
    mended_by_freezing=True,
)
ZERO_SIZE = Rule(
    code="zero-sized-input",
    title="An input has a size of 0, which MIGraphX reads as 1.",
    what="An empty input, such as a cache before the first token, is compiled as if it held one row.",
    why="The parser treats a declared size of 0 as open. A shape override of 0 is kept.",
    releases="Seen on 7.1.1; the parser's code is the same in the others.",
    at_export="Repeat the shape when you load the model: `map_input_dims` in Python, `--input-dim` for the driver.",
    with_rocmfix="rocmfix passes the override itself, and prints the one that deployment needs.",
)
IMPOSSIBLE_SIZE = Rule(
    code="impossible-size",
    title="The graph cannot take these input sizes.",
    what="A node gets shapes that do not fit together, on ONNX Runtime too.",
    why="An open dimension still has constraints: a multiple of the stride, a minimum, or a ratio to another input.",
    releases="All: no runtime can run it.",
    at_export="Use sizes that the model was designed for, or pad the input to them.",
    with_rocmfix="Pass other sizes with `--shape` or `--dim`. `check` with none suggests some that it has tried.",
)
CANNOT_BOUND = Rule(
    code="cannot-bound",
    title="One static model cannot serve this range of sizes.",
    what="rocmfix refuses a range or `--max-length`, and names the node, the axis and the reason. Nothing is written.",
    why="""A bounded model computes on padded tensors. rocmfix must know how an operator's result depends on the true
        size, and which padding it ignores. It does not know that of every operator.""",
    releases="Any. It is a limit of rocmfix, not of MIGraphX.",
    at_export="Keep the varying axis out of this node, or export one model for each size.",
    with_rocmfix="A list of sizes, as in `--dim length=16,32,64`, gives one model for each and needs no padding.",
)
