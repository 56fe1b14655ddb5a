"""ONNX Runtime's `InferenceSession`, on a `Model`."""

from collections.abc import Mapping, Sequence
from typing import Any

from workbench.backends.cpu.runtime.threads import default_thread_count, set_num_threads
from workbench.compat.onnxruntime.descriptions import ModelMetadata, NodeArg
from workbench.compat.onnxruntime.options import RunOptions, SessionOptions
from workbench.compat.onnxruntime.providers import CPU, Providers, warn_of_unavailable
from workbench.data.owners import graph_of
from workbench.engine.support import require_support
from workbench.errors import ArgumentError, whole_number
from workbench.graph.io.reading import Source
from workbench.model.model import load
from workbench.operators.mode import Sampling, sampling
from workbench.primitives.tensor import setting

# Before this IR version, every initializer had to be listed as an input.
_OVERRIDABLE_SINCE = 4


class InferenceSession:
    """Runs a model from a path or bytes. Keywords that configure providers are ignored."""

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        options = SessionOptions() if sess_options is None else sess_options
        if not isinstance(options, SessionOptions):
            raise ArgumentError(
                f"sess_options is a {type(options).__module__}.{type(options).__name__}. Pass a "
                "SessionOptions of workbench.compat.onnxruntime, and providers by keyword."
            )
        threads = whole_number("intra_op_num_threads", options.intra_op_num_threads, minimum=0)
        warn_of_unavailable(providers)
        self._options = options
        self._model = load(path_or_bytes)
        require_support(graph_of(self._model))
        self._graph, self._sampling = (
            graph_of(self._model),
            Sampling.as_onnxruntime(graph_of(self._model).random_nodes),
        )
        self._output_names = [value.name or "" for value in self._graph.ir.graph.outputs]
        if options.optimized_model_filepath:
            self._model.save(options.optimized_model_filepath)
        if threads:
            set_num_threads(min(threads, default_thread_count()))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named values, in that order. Without names, all outputs."""
        if not isinstance(output_names, list | tuple | None):
            raise ArgumentError(
                f"output_names must be a list of names or None, not a "
                f"{type(output_names).__name__}. Call run(None, feeds) for all outputs."
            )
        if getattr(run_options, "terminate", False):
            raise ArgumentError("The run was not begun, since run_options.terminate is set.")
        with setting(sampling, self._sampling):
            results = self._model.run(input_feed, output_names or None)
        return [results[name] for name in output_names or self._output_names]

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg.of(name, declared) for name, declared in self._graph.inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(name, self._graph.outputs[name]) for name in self._output_names]

    def get_overridable_initializers(self) -> list[NodeArg]:
        if self._graph.ir.ir_version < _OVERRIDABLE_SINCE:
            return []
        return [NodeArg.of(name, declared) for name, declared in self._graph.overridable.items()]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata.of(self._graph.ir)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        warn_of_unavailable(providers)
