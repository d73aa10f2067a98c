"""For the rules whose fault a sample can hide."""

from collections.abc import Callable, Collection

from rocmfix.rules.operators import detector
from rocmfix.rules.rule import Deployment, Detector
from rocmfix.rules.site import Site

Predictor = Callable[[Site, Deployment], str | None]


def predictor(
    ops: Collection[str],
    predict: Callable[[Site], str | None],
    *,
    in_gpu_pipeline: bool = True,
    domains: tuple[str, ...] = ("",),
) -> Predictor:
    """`predict` is asked about these operators, but not where the result is constant: one run settles that.

    `in_gpu_pipeline` is false if that pipeline does not have the fault, or shows it on any input.
    """

    def guarded(site: Site, deployment: Deployment) -> str | None:
        if site.op_type not in ops or site.domain not in domains:
            return None
        if deployment.gpu_pipeline_seen and not in_gpu_pipeline:
            return None
        return None if site.facts.dependence.fixed.issuperset(site.model.writes[site.index]) else predict(site)

    return guarded


def pattern_detector(ops: Collection[str], fault: Callable[[Site], str | None]) -> Detector:
    """For a pattern that the GPU's optimizer gets wrong. `fault` serves its predictor too."""
    return detector(ops, lambda site, symptom: fault(site) if symptom.in_gpu_pipeline and symptom.group else None)
