"""A float32 model on the reference, with chosen nodes in float16."""

from collections.abc import Container, Sequence

from rocmfix.context import Context
from rocmfix.graph.model import Model
from rocmfix.passes.half.accuracy import Accuracy, Deviation
from rocmfix.passes.half.convert import Converter
from rocmfix.passes.half.survey import Survey, with_distinct_names
from rocmfix.verify.sample import Sample


class Emulation:
    def __init__(self, model: Model, samples: Sequence[Sample], context: Context) -> None:
        self._model, self._reference, self._first = with_distinct_names(model), context.reference, samples[0]
        self.accuracy = Accuracy(context.reference, self._model, samples, context.tolerance)
        self.survey = Survey.of(context.reference, self._model, samples[0].feeds)
        """On the first sample."""
        self.converter = Converter(self._model, self.survey.types, context.scratch)

    def survey_on(self, sample: Sample) -> Survey:
        return self.survey if sample is self._first else Survey.of(self._reference, self._model, sample.feeds)

    def deviations(self, half: Container[str], samples: Sequence[Sample] | None = None) -> list[Deviation]:
        """With these nodes in float16, on each sample."""
        return self.accuracy.on_reference(self.converter.emulate(half), samples)
