from rocmfix.rules import Builder, Refusal, Repair, Rule, Site, Value, is_op
from rocmfix.rules.barriers import gathered, with_inputs

# The GPU target would copy these as float32, and lose digits.
_NARROWED = ("float64", "int64", "uint32", "uint64")


def plain_copy(output: str) -> Repair:
    """For the node that writes that output."""

    def rewrite(site: Site, b: Builder) -> list[Value]:
        if is_op(site, "Cast") and site.output().dtype.name in _NARROWED:
            return with_inputs(site, b, {site.input(0).name: gathered(b, site.input(0))})
        results, position = with_inputs(site, b, {}), list(site.node.output).index(output)
        spec = site.output(position).spec
        if spec is None:
            raise Refusal(f"the type of '{output}' is not known")
        results[position] = gathered(b, Value(b, results[position].name, spec))
        return results

    return Repair(None, rewrite, "copy its output into plain order")


RULE = Rule(
    code="strided-output",
    title="An output does not lie in plain order",
    what="""An output's values are right, but they lie in another order in memory, such as channels last. A program
        that reads the buffer in plain order gets them scrambled, with no message. ONNX Runtime's MIGraphX provider
        does so, and so does most code that has output buffers of its own.""",
    why="""A Transpose, a Slice or an Expand only changes a tensor's strides. (A stride is the step in memory from one
        element to the next.) Conv and pointwise operators keep their input's order, and the GPU target keeps it for
        the output too.""",
    releases="Seen on 7.1.1, on the simulator. On `ref`, rocmfix goes by the strides that the parser gives.",
    at_export="Transpose the input on the host, so that the model starts with its channels first.",
    with_rocmfix="""`check` warns, because a program that follows the strides gets the right values, as MIGraphX's
        Python module does. It gives only a note where no Conv is the cause, because MIGraphX then writes plain order
        into a caller's own buffer. `fix`, `freeze` and `deploy` end each such output with a copy.""",
)
