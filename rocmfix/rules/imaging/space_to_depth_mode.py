from rocmfix.rules import Builder, Rule, Site, Symptom, Value, detector, repair


def _detect(site: Site, symptom: Symptom) -> str | None:
    if site.attr("mode") == "CRD" and symptom.difference:
        return "MIGraphX ignores SpaceToDepth's mode, and orders the channels as DCR."
    return None


def reshape_and_transpose(site: Site, b: Builder) -> Value:
    x, block, channels_first = site.input(0), site.attr("blocksize"), site.attr("mode") == "CRD"
    channels, height, width = x.dim(1), x.dim(2), x.dim(3)
    if site.op_type == "SpaceToDepth":
        split = [channels, height // block, block, width // block, block]
        order = [1, 3, 5, 2, 4] if channels_first else [3, 5, 1, 2, 4]
        merged = [channels * block**2, height // block, width // block]
    else:
        depth = channels // block**2
        split = [depth, block, block, height, width] if channels_first else [block, block, depth, height, width]
        order = [1, 4, 2, 5, 3] if channels_first else [3, 4, 1, 5, 2]
        merged = [depth, height * block, width * block]
    # The 0 copies the batch size, which may be open.
    return b.Reshape(b.transpose(b.Reshape(x, [0, *split]), [0, *order]), [0, *merged])


RULE = Rule(
    code="space-to-depth-mode",
    title="SpaceToDepth orders its channels wrongly",
    what="A SpaceToDepth with `mode=CRD`, the order of PyTorch's `pixel_unshuffle`, gives its channels shuffled.",
    why="The attribute came with opset 28, and the parser does not read it.",
    releases="Seen on 7.1.1.",
    at_export="Export with an opset below 28, or write the layer as a reshape and a permute.",
    with_rocmfix="`fix` writes SpaceToDepth or DepthToSpace as Reshape, Transpose and Reshape.",
    detect=detector(("SpaceToDepth",), _detect),
    repairs=(repair(("SpaceToDepth", "DepthToSpace"), reshape_and_transpose, "reshape, transpose and reshape"),),
)
