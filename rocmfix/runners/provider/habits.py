"""All that rocmfix relies on in the provider, and that nobody has documented.

It was read in the source of the built-in provider and of AMD's plugin. Only the built-in one was run. A build that
differs cannot make a file wrong unnoticed, because each file is verified through the user's own.
"""

import re

# What it tells.

SETTINGS_PREFIX = "ORT_MIGRAPHX_"
"""These variables outrank a session's options. With one of them, a stale program from a cache would answer."""
TELLING = {"ORT_MIGRAPHX_DUMP_MODEL_OPS": "1"}
"""It then writes each graph that it is offered, and each partition, into the working folder as NAME.onnx."""
PARTITION_PREFIX = "MGXKernel_"
"""Of a partition's name, which is also the operator of the node that takes its place."""
PARSE_BEGINS = f"dumped to .*{PARTITION_PREFIX}"
COMPILE_BEGINS, COMPILE_ENDS = "Model Compile: Begin", "Model Compile: Complete"
_REJECTIONS_END = r"\*+ Unsupported nodes \*+"
HAS_CHOSEN = f"{_REJECTIONS_END}|{PARSE_BEGINS}|{COMPILE_BEGINS}"
"""After a line like this, one more graph and its rejected operators are known."""


def rejected_operators(log: str) -> list[list[str]]:
    """For each graph that has any. It names no node, and gives no reason."""
    lists = re.findall(rf"=+ Unsupported nodes =+(.*?){_REJECTIONS_END}", log, re.DOTALL)
    return [re.findall(r"\] (\w+)", each) for each in lists]


# How it chooses. Each graph is judged alone, and a body before the graph around it.

MOST_REJECTED = 10
"""With more rejected nodes in a graph, the built-in provider takes nothing of it. The plugin takes no body anyway."""
REJECTED_OPERATOR = "Size"
"""It costs nothing, and ONNX Runtime's optimizer neither folds it nor removes an unread one."""
REJECTED_TYPE = "object"
"""Strings. Both providers reject a Loop that carries one, and take what lies between two such Loops."""
KEEPING_OPERATOR = "Reshape"
"""Between rejected nodes, the built-in provider drops a stretch that has none of these with a constant shape.

The optimizer leaves one that changes nothing.
"""

# What it gets wrong. `rules/general/provider.py` explains these to the user.
#
# - It reads each output in plain order, and gives a scalar the shape [1].
# - It compiles the bodies of an If or a Loop that it takes, and then hands MIGraphX a node that stands for them.
# - It can crash if a body captures a partition's tensor that has other readers too. A Loop's inputs are safe.
# - A Loop fails to return an empty tensor in the place of such an input.
# - Its cache knows a partition by the names of its tensors, and not by its weights.
