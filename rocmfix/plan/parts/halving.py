"""A package's programs in float16. One that cannot be right so stays in float32."""

from dataclasses import replace

from rocmfix.context import Context
from rocmfix.passes.draft import Draft, Record
from rocmfix.passes.half.halve import halve_at_once, halve_examined
from rocmfix.passes.half.operators import HEAVY
from rocmfix.passes.output_shapes import declare_output_shapes
from rocmfix.passes.plain_outputs import copy_strided_outputs, require_plain_outputs
from rocmfix.plan.decide import decide
from rocmfix.plan.parts import refusals
from rocmfix.plan.repairing import concluded


def if_healthy(draft: Draft, context: Context) -> Draft | None:
    """For a model that needs neither a repair nor the host. It is never compiled in float32."""
    halved = halve_at_once(copy_strided_outputs(draft, context), context)
    if halved is None:
        return None
    halved = declare_output_shapes(concluded(halved, context))
    return halved if is_converted(halved, context) and not refusals.blamed(halved, halved.model) else None


def is_worth_converting(part: Draft) -> bool:
    """Without a product, a part gains less than its casts cost."""
    return any(node.op_type in HEAVY or node.op_type == "Loop" for node in part.model.nodes)


def after_repairs(part: Draft, context: Context) -> Draft:
    """For a part that is right in float32. The record of the result holds only what the conversion adds."""
    return require_plain_outputs(halve_examined(replace(part, record=Record()), context), context)


def is_converted(draft: Draft, context: Context) -> bool:
    half = draft.record.half_precision
    return half is not None and half.share > 0 and decide(draft, context).verdict == "pass"


def why_not(draft: Draft, context: Context) -> str:
    decision = decide(draft, context)
    return f"{decision.findings[0].headline}. {decision.findings[0].message}" if decision.findings else decision.summary
