"""ONNX Runtime's `InferenceSession`, on a `Model`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from threading import Thread
from typing import Any

from workbench.compat.onnxruntime.binding import IOBinding, run_bound
from workbench.compat.onnxruntime.descriptions import ModelMetadata, NodeArg, metadata_of, node_arg
from workbench.compat.onnxruntime.options import RunOptions, SessionOptions, load_with
from workbench.compat.onnxruntime.process import sampling_for, set_global_thread_pool_sizes
from workbench.compat.onnxruntime.profiling import Profiler
from workbench.compat.onnxruntime.providers import CPU, Providers, warn_of_unavailable
from workbench.compat.onnxruntime.values import OrtValue, unwrapped
from workbench.data.owners import graph_of
from workbench.engine.support import require_support
from workbench.errors import ArgumentError
from workbench.graph.io.reading import Source
from workbench.operators.mode import sampling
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
        self._options = options = SessionOptions() if sess_options is None else sess_options
        self._model = load_with(options, path_or_bytes)
        warn_of_unavailable(providers)
        self._graph = graph_of(self._model)
        require_support(self._graph)
        self._sampling = sampling_for(self._graph.random_nodes)
        self._output_names = [value.name or "" for value in self._graph.ir.graph.outputs]
        self._profiler = Profiler(options.profile_file_prefix) if options.enable_profiling else None
        if options.optimized_model_filepath:
            self._model.save(options.optimized_model_filepath)
        set_global_thread_pool_sizes(options.intra_op_num_threads)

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
        if isinstance(input_feed, dict) and OrtValue in map(type, input_feed.values()):
            input_feed = {name: unwrapped(value) for name, value in input_feed.items()}
        _check_termination(run_options)
        with (
            setting(sampling, self._sampling),
            self._profiler.timing_run(input_feed) if self._profiler else nullcontext(),
        ):
            results = self._model.run(input_feed, output_names or None)
        _check_termination(run_options)
        return [results[name] for name in output_names or self._output_names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """Like `run`, with `OrtValue`s in and out."""
        return [*map(OrtValue, self.run(output_names, dict(input_dict_ort_values), run_options))]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread runs, and calls `callback(results, user_data, error)`."""

        def answer(feeds: Mapping[str, Any]) -> None:
            try:
                results, error = self.run(output_names, feeds, run_options), ""
            except Exception as failure:  # the caller waits for the callback, whatever happened
                results, error = [], str(failure) or repr(failure)
            callback(results, user_data, error)

        Thread(target=answer, args=[dict(input_feed)]).start()

    def io_binding(self) -> IOBinding:
        """A new `IOBinding` for this session."""
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        """Runs on the bound inputs, and fills the bound outputs."""
        run_bound(iobinding, partial(self.run, run_options=run_options))

    def end_profiling(self) -> str:
        """The path of the profile's file, or "" if `enable_profiling` was not set."""
        profiler, self._profiler = self._profiler, None
        return profiler.write(self._model) if profiler else ""

    def get_profiling_start_time_ns(self) -> int:
        """When profiling began, in nanoseconds."""
        return self._profiler.start_ns if self._profiler else 0

    def enable_fallback(self) -> None:
        """Has no effect: there is no other provider."""

    disable_fallback = enable_fallback

    def get_inputs(self) -> list[NodeArg]:
        """A `NodeArg` for each input."""
        return [node_arg(name, declared) for name, declared in self._graph.inputs.items()]

    def get_outputs(self) -> list[NodeArg]:
        """A `NodeArg` for each output."""
        return [node_arg(name, self._graph.outputs[name]) for name in self._output_names]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """A `NodeArg` for each initializer that a feed may replace."""
        if self._graph.ir.ir_version < _OVERRIDABLE_SINCE:
            return []
        return [node_arg(name, declared) for name, declared in self._graph.overridable.items()]

    def get_modelmeta(self) -> ModelMetadata:
        """The model's producer, version and other metadata."""
        return metadata_of(self._graph.ir)

    def get_session_options(self) -> SessionOptions:
        """The session's `SessionOptions`."""
        return self._options

    def get_providers(self) -> list[str]:
        """The providers in use: only the CPU's."""
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options of each provider, by its name."""
        return {CPU: {}}

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Whichever are named, the session stays on the CPU."""
        warn_of_unavailable(providers)


def _check_termination(options: RunOptions | None) -> None:
    if getattr(options, "terminate", False):
        raise ArgumentError("The run gives no result, since run_options.terminate is set.")
