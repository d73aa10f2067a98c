"""`deploy --via onnxruntime`: one ONNX file that takes the original's place in an application."""

from dataclasses import replace
from pathlib import Path

from rocmfix import files
from rocmfix.context import Context
from rocmfix.findings import HostNode, Profile, Report, WrittenFile
from rocmfix.graph import save
from rocmfix.inputs.options import DeployOptions
from rocmfix.inputs.request import Request
from rocmfix.outputs.report import OBSTACLES, report_of, report_undeployed
from rocmfix.packages.summary import profile_summary
from rocmfix.passes.draft import Draft
from rocmfix.plan.decide import Decision, decide
from rocmfix.provider.building import BuiltFile, build_file
from rocmfix.report.package_wording import provider_sentence, waste_sentence
from rocmfix.report.wording import count, percent
from rocmfix.rules.general import provider

_ONE_PROFILE = (
    "A file has one program for all its sizes, so a list in --dim counts as the range up to its largest size."
)
_PLUGIN = "The file is also meant to suit AMD's plugin provider, but rocmfix has never run that one."


def deploy_provider(context: Context, request: Request, output: Path, options: DeployOptions) -> Report:
    files.check_writable(output, force=options.force, protected=request.protected)
    if len(request.profiles) > 1:
        request = replace(request, profiles=({},), notes=(*request.notes, _ONE_PROFILE))
    draft = Draft(request=request, model=request.model)
    if context.unavailable:
        return report_undeployed(draft, context)
    try:
        built = build_file(context, request, options)
    except OBSTACLES as obstacle:
        return report_undeployed(draft, context, obstacle)
    context.settings.progress(f"writing {output}")
    main, *weights = save.save(built.draft.model, output, force=options.force, protected=request.protected)
    written = [WrittenFile(path=str(main), role="model"), *(WrittenFile(path=str(w), role="weights") for w in weights)]
    return replace(_report(built, context), written=tuple(written))


def _report(built: BuiltFile, context: Context) -> Report:
    assert context.engine
    profile, verified = _profile(built), built.verified
    sentences = (
        f"Through the provider, the file gives the original's outputs on {count(verified.served, 'input')}, with "
        f"{percent(profile.migraphx_share)} of the arithmetic on MIGraphX.",
        provider_sentence(verified.use),
        waste_sentence(profile.waste, "the worst run"),
        context.engine.target.disclaimer,
        "Give it to your application in place of the original.",
    )
    draft = built.draft.adding(notes=[_PLUGIN])
    decision = Decision("pass", " ".join(filter(None, sentences)), decide(draft, context).findings)
    return replace(
        report_of("deploy", draft, context, decision),
        profiles=(profile,),
        migraphx_share=profile.migraphx_share,
        waste=profile.waste,
        provider=verified.use,
    )


def _profile(built: BuiltFile) -> Profile:
    profile = profile_summary(0, [built.plan])
    parts = (
        replace(each, file=f"part {number}", host_nodes=tuple(map(_in_the_providers_terms, each.host_nodes)))
        for number, each in enumerate(profile.parts, 1)
    )
    return replace(profile, parts=tuple(parts))


def _in_the_providers_terms(node: HostNode) -> HostNode:
    """The plan took a rejection for a failure to parse."""
    is_rejected = node.code in (provider.REJECTS.code, provider.BODIES.code)
    return replace(node, cause="rejected", detail="the provider rejects it") if is_rejected else node
