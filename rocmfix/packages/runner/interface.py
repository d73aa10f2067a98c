"""The calls that applications make of ONNX Runtime's InferenceSession."""

from __future__ import annotations

import functools
import threading
from typing import Any, Callable, Mapping, Sequence

from rocmfix.errors import InputError
from rocmfix.packages.runner.arrays import Tensors
from rocmfix.packages.runner.binding import IOBinding, OrtValue, content_of
from rocmfix.packages.runner.host import CPU_PROVIDER, onnx_runtime
from rocmfix.packages.runner.manifest import Package
from rocmfix.packages.runner.metadata import ModelMetadata, NodeArg, metadata_of, node_args
from rocmfix.packages.runner.on_device import delivered
from rocmfix.runners.migraphx.worker.tiny import doubling

_MIGRAPHX_PROVIDER = "MIGraphXExecutionProvider"


class InferenceCalls:
    """The arguments have ONNX Runtime's names. `run_options` is never read."""

    _package: Package
    _has_device = False
    _is_host_chosen = False

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        return [delivered(each) for each in self._outputs(output_names, input_feed)]

    def run_with_ort_values(
        self, output_names: Sequence[str] | None, input_dict_ort_values: Mapping[str, Any], run_options: Any = None
    ) -> list[OrtValue]:
        return [OrtValue(each, self) for each in self._outputs(output_names, input_dict_ort_values)]

    def io_binding(self) -> IOBinding:
        return IOBinding()

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not isinstance(iobinding, IOBinding):
            raise InputError("a package's session takes only a binding from its own io_binding()")
        iobinding.fill(self, self._outputs)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        def run_and_call_back() -> None:
            try:
                results, problem = self.run(output_names, input_feed), ""
            except Exception as error:
                results, problem = [], str(error)
            callback(results, user_data, problem)

        threading.Thread(target=run_and_call_back).start()

    def get_inputs(self) -> list[NodeArg]:
        return node_args(self._package.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return node_args(self._package.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights are compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        with self._package.reading(self._package.original), open(self._model_path, "rb") as file:
            return metadata_of(file.read())

    def get_providers(self) -> list[str]:
        return [_MIGRAPHX_PROVIDER, CPU_PROVIDER] if self._has_device and not self._is_host_chosen else [CPU_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: {} for name in self.get_providers()}

    def set_providers(self, providers: Sequence[Any] | None = None, provider_options: Any = None) -> None:
        """With the CPU's provider first, the original runs on the host. Any other provider stands for MIGraphX."""
        names = [each if isinstance(each, str) else each[0] for each in providers or ()]
        self._is_host_chosen = names[:1] == [CPU_PROVIDER]

    def get_session_options(self) -> Any:
        return onnx_runtime("the program asks for the session's options").SessionOptions()

    def disable_fallback(self) -> None:
        """In ONNX Runtime this is about a provider that fails in a run. Here such a run always raises an error."""

    def enable_fallback(self) -> None:
        """See `disable_fallback`."""

    def end_profiling(self) -> str:
        """There is no profile, so its file has no name."""
        return ""

    # InsightFace and Optimum read these private attributes.

    _providers = property(get_providers)
    _provider_options = property(get_provider_options)

    @property
    def _model_path(self) -> str:
        return self._package.path(self._package.original)

    @functools.cached_property
    def _sess(self) -> Any:
        """Optimum makes an onnxruntime.IOBinding of each session, also to leave it unused. That needs a real one."""
        runtime = onnx_runtime("the program asks for ONNX Runtime's own session")
        return runtime.InferenceSession(doubling(1), providers=[CPU_PROVIDER])._sess

    def _outputs(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        every = [each.name for each in self._package.outputs]
        names = [output_names] if isinstance(output_names, str) else list(output_names or every)
        if unknown := [name for name in names if name not in every]:
            raise InputError(f"the model has no output {unknown[0]!r}. Its outputs: {', '.join(every)}")
        if isinstance(input_feed, Mapping):
            # ONNX Runtime passes over None. Piper gives it for the speaker, where a voice has no such input.
            optional = [each.name for each in self._package.inputs if each.type.startswith("optional")]
            given = {name: content_of(each) for name, each in input_feed.items() if each is not None}
            input_feed = {**dict.fromkeys(optional), **given}
        results = self._results(input_feed)
        return [results[name] for name in names]

    def _results(self, input_feed: Mapping[str, Any]) -> Tensors:
        raise NotImplementedError
