"""From the user's model to one verified model for the provider."""

import contextlib
import time
from dataclasses import dataclass, replace

from onnx import inliner

from rocmfix.context import Context
from rocmfix.findings import Finding, Stage
from rocmfix.graph import protos, tensors
from rocmfix.graph.model import Model
from rocmfix.graph.tensors import Feeds
from rocmfix.inputs.choice.completing import with_chosen_sizes
from rocmfix.inputs.options import DeployOptions
from rocmfix.inputs.request import Request
from rocmfix.packages.half_precision import Inaccurate, with_figures, with_more_float32
from rocmfix.packages.summary import profile_summary
from rocmfix.passes import sizes
from rocmfix.passes.accuracy_level import at_full_accuracy
from rocmfix.passes.draft import Draft, Refused, since
from rocmfix.passes.half import stage as half
from rocmfix.passes.keep_outputs import keep_outputs
from rocmfix.passes.onnxsim import trace_origins
from rocmfix.passes.repair.upgrade import to_newer_opset
from rocmfix.plan.planning import plan
from rocmfix.plan.policy import Goal, Policy
from rocmfix.plan.profiles.padding_cost import least_shares
from rocmfix.plan.profiles.profiles import Unplanned
from rocmfix.plan.result import Plan
from rocmfix.provider.joining import OLDEST_OPSET, join
from rocmfix.provider.verifying import Verified, verify
from rocmfix.rules import Refusal
from rocmfix.rules.general import provider
from rocmfix.runners.reference.reference import CannotRun
from rocmfix.verify.baseline import Baseline, Differs
from rocmfix.verify.sample import Sample

_MOST_BYTES_IN_ONE_FILE = 2_000_000_000


@dataclass(frozen=True)
class BuiltFile:
    draft: Draft
    """Its model is the one to write."""
    plan: Plan
    verified: Verified


def build_file(context: Context, request: Request, options: DeployOptions) -> BuiltFile:
    """Raises Unplanned, Refused, CannotRun and UnavailableError."""
    draft = at_full_accuracy(keep_outputs(_without_functions(Draft(request=request, model=request.model))))
    complete = with_chosen_sizes(sizes.pin(draft, options.pin).request, context.reference)
    draft = replace(draft, request=replace(draft.request, chosen_sizes=complete.chosen_sizes))
    pinned = {name: value for name in draft.model.inputs if (value := complete.model.stored_array(name)) is not None}
    policy = Policy(Goal.PACKAGE, fp16=options.fp16, keeps_layers_on_device=True)

    def planned(original: Draft) -> Plan:
        done = plan(context, replace(complete, model=sizes.pin(original, options.pin).model), policy)
        if not done.parts:
            raise Unplanned(done)
        return done

    if draft.model.opsets.get("", OLDEST_OPSET) < OLDEST_OPSET:
        with contextlib.suppress(CannotRun):
            draft = _upgraded(draft, context, complete.sample(complete.sizes.filled(), gentle=True) | pinned)
    done = planned(draft)
    if _has_two_opsets(draft.model, done):  # a repair needed a newer one
        draft = _upgraded(draft, context, done.samples[0].feeds | pinned)
        done = planned(draft)
    record = done.draft.record
    draft = draft.adding(*record.stages, located=record.located, changes=record.changes, notes=record.notes)
    shares = least_shares(done.request.model, done.bounded.rewritten) if done.bounded else {}
    return _verified(context, draft, pinned, replace(done, least_shares=shares))


def _without_functions(draft: Draft) -> Draft:
    """The bodies in a function could not be kept from the provider."""
    if not draft.model.proto.functions:
        return draft
    return sizes.with_model(draft, trace_origins(draft.model, inliner.inline_local_functions(draft.model.proto)))


def _upgraded(draft: Draft, context: Context, feeds: Feeds) -> Draft:
    baseline = Baseline(context.reference, draft.model, [Sample.first(feeds)], context.tolerance)
    upgraded = to_newer_opset(draft.model, baseline, approximate=False)
    return sizes.with_model(draft, upgraded[0]).adding(changes=[upgraded[1]]) if upgraded else draft


def _has_two_opsets(original: Model, done: Plan) -> bool:
    return any(part.model.opsets.get("") != original.opsets.get("") for part in done.parts if "" in original.opsets)


def _verified(context: Context, draft: Draft, pinned: Feeds, done: Plan) -> BuiltFile:
    start = time.perf_counter()
    try:
        if all(part.reasons is not None for part in done.parts):
            raise Refusal(f"no part of the model can run on MIGraphX{_first_reason(done)}")
        if _has_two_opsets(draft.model, done):
            raise Refusal("a repair needs a newer opset, and the model cannot be upgraded. Export it with opset 17")
        joined = join(draft.model, pinned, done)
        verified = verify(context, joined, draft.model, pinned, done)
    except Refusal as reason:
        raise _refused("No file can be made for the provider", str(reason)) from None
    except Differs as reason:
        raise _refused("The file does not work as planned", f"each part held on its own, but {reason}") from None
    except Inaccurate as reason:
        if (wider := with_more_float32([done], 0)) is None:
            raise Refused(half.finding("The file cannot be made right in half precision", f"{reason}.")) from None
        draft = draft.adding(findings=[half.kept_in_float32(f"With that part in float16, {reason}.")])
        return _verified(context, draft, pinned, wider[0])
    draft = draft.adding(Stage(name="verify", status="passed", seconds=since(start)))
    if done.policy.fp16:
        draft = with_figures(draft, [done], verified.deviations)
    draft = replace(draft.recording(max_abs_difference=verified.largest), model=_in_one_file(joined.model))
    return BuiltFile(draft, done, verified)


def _first_reason(done: Plan) -> str:
    hosted = (each for part in profile_summary(0, [done]).parts for each in part.host_nodes if each.cause != "copies")
    return next((f" ({each.node.op_type} '{each.node.name}': {each.detail})" for each in hosted), "")


def _in_one_file(model: Model) -> Model:
    """Past protobuf's limit, the weights stay in a second one."""
    if sum(map(tensors.stored_bytes, protos.all_tensors(model.proto))) > _MOST_BYTES_IN_ONE_FILE:
        return model
    proto = model.copy_proto()
    for tensor in filter(tensors.has_data_file, protos.all_tensors(proto)):
        tensors.inline(tensor, model.folder)
    return replace(model, proto=proto)


def _refused(headline: str, reason: str) -> Refused:
    return Refused(
        Finding(
            code=provider.FAILURE.code,
            severity="error",
            evidence="observed",
            stage="verify",
            node=None,
            headline=headline,
            message=f"{reason[:1].upper()}{reason[1:].rstrip('.')}.",
            advice="A package from plain `rocmfix deploy` does not need the provider.",
        )
    )
