from rocmfix.rules import Builder, Repair, Rule, Site, Symptom, Value, detector
from rocmfix.rules.shapes.layout import numbered


def detect(site: Site, symptom: Symptom) -> str | None:
    if "k out of bounds" in symptom.said:
        return f"Diagonal {site.attr('k')} lies outside the matrix. ONNX gives zeros; MIGraphX refuses it."
    return None


def compare_positions(site: Site, b: Builder) -> Value:
    rows, columns = site.input(0).shape
    on_diagonal = b.Equal(b.const(numbered(0, rows, 2) + site.attr("k")), numbered(1, columns, 2))
    return b.cast(on_diagonal, site.output().dtype)


RULE = Rule(
    code="eye-like-diagonal",
    title="EyeLike refuses a diagonal outside the matrix",
    what="Parsing stops with `EYELIKE: positive k out of bounds`, or the same for a negative k.",
    why="MIGraphX treats as an error what ONNX defines as a matrix of zeros.",
    releases="From ROCm 5.2 to 7.2.",
    at_export="Use a tensor of zeros.",
    with_rocmfix="`rocmfix fix` compares row and column numbers instead.",
    detect=detector(("EyeLike",), detect),
    log_pattern=r"EYELIKE: \w+ k out of bounds",
    repairs=(Repair(("EyeLike",), compare_positions, "compare row and column numbers"),),
)
