from rocmfix.rules import Builder, Refusal, Rule, Site, Value, repair, saying
from rocmfix.rules.imaging._axes import pad
from rocmfix.rules.imaging._windows import BOTH_PADDINGS, sliding


def pad_first(site: Site, b: Builder) -> Value:
    x, weights = site.input(0), site.input(1)
    windows = sliding(site, weights.shape[2:])
    begins, ends = [each.begin for each in windows], [each.end for each in windows]
    if site.attr("auto_pad") == "NOTSET" and not any(begins + ends):
        raise Refusal("it has no padding to spell out")
    return b.Conv(
        pad(b, x, begins, ends),
        weights,
        site.optional(2),
        group=site.attr("group"),
        strides=[each.stride for each in windows],
        dilations=[each.dilation for each in windows],
        pads=[0] * 2 * len(windows),
    )


RULE = Rule(
    code="conv-padding",
    title="MIGraphX misreads a Conv's padding",
    what="The parser stops at a Conv that has both `auto_pad` and `pads`, as some converters write it.",
    why="ONNX allows only one of the two. Other runtimes let `auto_pad` win.",
    releases="Seen on 7.1.1.",
    at_export="Give explicit pads, and no `auto_pad`.",
    with_rocmfix="`fix` works the padding out and moves it into a Pad before the Conv.",
    detect=saying(("Conv",), {"auto_pad and padding": BOTH_PADDINGS}),
    log_pattern=r"PARSE_CONV: auto_pad and padding cannot be specified simultaneously",
    repairs=(repair(("Conv",), pad_first, "pad first, then convolve without padding"),),
)
