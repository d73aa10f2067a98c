"""The steps that a whole model shares with the parts of a package."""

from rocmfix.context import Context
from rocmfix.passes.branches import inline_branches
from rocmfix.passes.draft import Draft
from rocmfix.passes.functions import inline_functions
from rocmfix.passes.half.halve import halve_at_once, halve_repaired
from rocmfix.passes.output_shapes import flag_open_outputs
from rocmfix.passes.plain_outputs import copy_strided_outputs, require_plain_outputs
from rocmfix.passes.repair.loop import RepairScope
from rocmfix.passes.repair.passes import explain_refusals, repair
from rocmfix.passes.simplify import simplify
from rocmfix.passes.verify import verify
from rocmfix.plan.diagnose import diagnose
from rocmfix.plan.policy import Policy


def simplified(draft: Draft, context: Context, policy: Policy) -> Draft:
    """With all folded that the sizes settle. Each step is held against the draft's baseline."""
    draft = inline_functions(draft, context)
    if policy.keep_dynamic:
        return inline_branches(draft, context) if policy.pin else draft
    return simplify(inline_branches(draft, context), context)


def repaired(draft: Draft, context: Context, policy: Policy) -> Draft:
    """In the policy's precision, and diagnosed. What has no repair is left as findings."""
    context.settings.progress("looking for known faults")
    draft = copy_strided_outputs(draft, context)
    if policy.fp16 and (halved := halve_at_once(draft, context)):
        return concluded(halved, context)
    scope = RepairScope(policy.allow_approximate, draft.request.release, policy.prefers_loops)
    draft = verify(repair(draft, context, scope), context)
    return concluded(halve_repaired(draft, context) if policy.fp16 else draft, context)


def concluded(draft: Draft, context: Context) -> Draft:
    """With all that the diagnosis of its last form has found."""
    draft = require_plain_outputs(diagnose(draft, context, "cheap"), context)
    return flag_open_outputs(explain_refusals(draft))
