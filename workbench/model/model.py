"""The public face of a loaded model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from math import inf
from numbers import Real
from typing import Any, Literal, Self

import onnx_ir as ir

from workbench.arrays import Array
from workbench.backends.cpu.backend import CPU
from workbench.backends.interface import Backend
from workbench.backends.reference.backend import REFERENCE
from workbench.data.in_model import schema_of, with_classes_if_scored, with_schema
from workbench.data.owners import GraphOwner, graph_of
from workbench.data.schema import Schema
from workbench.errors import ArgumentError, unknown_name, whole_number
from workbench.files import PathLike
from workbench.graph.edits import with_initializers
from workbench.graph.graph import Graph
from workbench.graph.io.reading import Source, read_graph
from workbench.graph.io.writing import write_model
from workbench.graph.types import ValueType
from workbench.graphview.svg import model_svg
from workbench.model.backward import Backward
from workbench.model.calibration import calibration_batches
from workbench.model.feeds import Feeds
from workbench.model.forward import Forward, Outputs
from workbench.model.parameters import Parameter, Parameters, checked_values
from workbench.model.profile import Profile
from workbench.model.summary import Summary, summarize
from workbench.transforms.batch_axis import freeing
from workbench.transforms.cut import cut, starting_at
from workbench.transforms.dimensions import with_dimensions
from workbench.transforms.head import replacing
from workbench.transforms.lora.adapters import with_lora
from workbench.transforms.lora.merging import with_adapters_merged
from workbench.transforms.quantization.quantizing import KINDS, quantized
from workbench.transforms.renaming import renamed

_BACKENDS: dict[str, Backend] = {"auto": CPU, "reference": REFERENCE}


class Model(GraphOwner):
    """An ONNX model, from `load` or `workbench.nn`. It never changes: each edit returns a new one.

    Any number of threads may use it at once.

    >>> scores = wb.load("model.onnx").run(data.x)["output"]
    >>> model.replace_head(3).save("three_classes.onnx")
    """

    def __init__(self, graph: Graph, backend: Backend = CPU) -> None:
        if not isinstance(graph, Graph):
            raise ArgumentError("A Model is not made directly. Use workbench.load(path).")
        self._own_graph, self._backend = graph, backend
        self._forward = Forward(graph, backend)
        self._backward = Backward(graph, backend)

    @property
    def inputs(self) -> dict[str, ValueType]:
        """Each input's `TensorType`, by name."""
        return dict(self._graph.inputs)

    @property
    def outputs(self) -> dict[str, ValueType]:
        """Each output's `TensorType`, by name."""
        return dict(self._graph.outputs)

    @property
    def _graph(self) -> Graph:
        return self._own_graph

    @cached_property
    def _schema(self) -> Schema:
        return schema_of(self._graph)

    @property
    def parameters(self) -> Parameters[Parameter]:
        """The weights and running statistics, by name or alias."""
        graph = self._graph
        graph.check_files()
        return Parameters(
            {
                name: Parameter(name, value, name in graph.trained_by_default)
                for name, value in graph.parameters.items()
            },
            graph.aliases,
        )

    def run(self, feeds: Feeds, outputs: Outputs = None) -> dict[str, Any]:
        """The model's outputs, or any values of its graph that `outputs` names.

        `feeds` is a dict of arrays by input name, or one array if there is one input. A
        DataFrame or a `Dataset` holds raw samples, whose columns go by name. So do texts.

        >>> model.run({"input": data.x})["output"]
        """
        return self._predicted(lambda fed: self._forward.run(fed, outputs), feeds)

    def gradients(
        self, feeds: Feeds, output_grads: Feeds, *, wrt: Outputs = None
    ) -> dict[str, Array]:
        """Gradients for the inputs, parameters or inner values that `wrt` names.

        They are those of sum(output * output_grad). The default is all float inputs and trainable
        parameters.

        >>> model.gradients(data.x[:1], {"output": [[1.0, 0.0]]}, wrt=["input"])
        """
        return self._backward.run(self._fed(feeds), output_grads, wrt)

    def with_parameters(self, values: Mapping[str, Any]) -> Model:
        """A model in which these parameters have new values.

        >>> model.with_parameters(session.get_parameters())
        """
        arrays = checked_values(values, self._graph.parameters, self._graph.aliases)
        return self._edited(with_initializers(self._graph.ir, arrays))

    def with_dynamic_batch(self) -> Model:
        """A model that takes any batch size, though this one was exported for a fixed one.

        Each sample gets the result that it had, which is proved from how the batch axis flows. If
        a node stands in the way, the error names it.
        """
        return self._edited(freeing.with_dynamic_batch(self._graph))

    def with_dimensions(self, sizes: Mapping[Any, int | str]) -> Model:
        """A model in which these dimensions of the inputs are fixed or free.

        A key is the name of a free dimension, or a pair (input, axis). A value is a size, or a
        name for a free dimension. If the model does not run at other sizes, the error says why.

        >>> model.with_dimensions({("input", 0): 1})
        """
        return self._edited(with_dimensions(self._graph, sizes))

    def rename(self, names: Mapping[str, str]) -> Model:
        """A model whose inputs and outputs have new names. `names` maps old ones to new ones.

        >>> model.rename({"output": "scores"})
        """
        return self._edited(renamed(self._graph, names))

    def cut(self, outputs: Outputs = None, *, inputs: Outputs = None) -> Model:
        """A model that ends at the values `outputs`, and starts at `inputs`. It keeps only what
        they need.

        The values that `inputs` names are fed, and no longer computed.

        >>> model.cut(["output"])
        """
        graph = self._graph
        model = cut(graph, graph.value_names(outputs))
        model = with_classes_if_scored(graph, model, graph.classifier.scores)
        if inputs is not None:
            model = starting_at(graph, model, inputs)
        return self._edited(model)

    def replace_head(self, classes: int, *, per_token: bool = False, seed: int = 0) -> Model:
        """A model with a fresh last layer, whose first output scores that many classes.

        An ending such as Softmax stays. An encoder or backbone that has no such layer gets one,
        on the mean of its tokens or pixels; its only output is then "logits". With `per_token`, an
        encoder scores each token instead.

        >>> wb.TrainingSession(model.replace_head(5))
        """
        classes = whole_number("classes", classes, minimum=1)
        seed = whole_number("seed", seed, minimum=0)
        model = self._edited(replacing.replace_head(self._graph, classes, seed, per_token))
        if (schema := schema_of(graph := graph_of(model))).labels:  # the old head's
            schema = schema.with_answers_of(Schema())
            return self._edited(with_schema(graph, schema, takes_raw=False))
        return model

    def with_lora(
        self,
        rank: int,
        *,
        targets: str | Iterable[str] | None = None,
        alpha: float | None = None,
        seed: int = 0,
    ) -> Model:
        """A model with low-rank adapters, in which only those and a new head train.

        Each x·W becomes x·W + (x·A)·B·alpha/rank.

        `targets` holds names, aliases or glob patterns of matrices; the default is all that a
        MatMul or Gemm multiplies by. `alpha` defaults to `rank`. B starts at zero, so the outputs
        do not change. `save` merges the adapters into their weights, unless those are quantised.

        >>> wb.TrainingSession(model.with_lora(2))
        """
        rank = whole_number("rank", rank, minimum=1)
        seed = whole_number("seed", seed, minimum=0)
        alpha = rank if alpha is None else alpha
        if isinstance(alpha, bool) or not isinstance(alpha, Real) or not 0 < float(alpha) < inf:
            raise ArgumentError(f"alpha must be a positive number or None, not {alpha!r}.")
        return self._edited(with_lora(self._graph, rank, targets, float(alpha), seed))

    def quantize(
        self,
        kind: Literal["int8", "int4", "float16"],
        *,
        data: Any = None,
        keep_float: str | Iterable[str] | None = None,
        per_channel: bool = True,
    ) -> Model:
        """A smaller model, with weights in "int8", "int4" or "float16". ONNX Runtime's tools make
        it.

        With `data` to calibrate on, as for `TrainingSession.fit`, it has 8-bit activations too, in
        the QDQ form, and a session trains its weights. Without, "int8" is dynamic, and "int4"
        packs the matrices in blocks. `keep_float` holds names or glob patterns of nodes.
        `per_channel=False` gives a QDQ weight a single scale, as some accelerators require.

        >>> model.quantize("int8").save("small.onnx")
        """
        if not isinstance(kind, str) or kind not in KINDS:
            raise unknown_name("kind", kind, KINDS)
        if kind == "float16" and data is not None:
            raise ArgumentError("float16 needs no calibration. Leave out data.")
        if not isinstance(per_channel, bool):
            raise ArgumentError(f"per_channel must be True or False, not {per_channel!r}.")
        if data is None and not per_channel:
            raise ArgumentError("per_channel=False is for the QDQ form. Pass data to calibrate on.")
        self._graph.check_files()
        batches = None if data is None else calibration_batches(self._graph, data)
        return Model(quantized(self._graph, kind, batches, keep_float, per_channel), self._backend)

    def _edited(self, model: ir.Model) -> Model:
        self._graph.check_files()
        return Model(Graph(model), self._backend)

    def summary(self) -> Summary:
        """Tables of the nodes and of the tensors, with the reason why each trains or does not."""
        return summarize(self._graph)

    def profile(self, feeds: Feeds) -> Profile:
        """A table of the steps of `run`, with the time of each."""
        return Profile(self._forward.profile(self._fed(feeds)), self._backend)

    def save(self, path: PathLike) -> None:
        """Writes an .onnx file. It has the source's IR version, opsets, names and metadata.

        Adapters are merged into their weights, unless those are quantised.

        >>> model.save("copy.onnx")
        """
        self._graph.check_files()
        write_model(with_adapters_merged(self._graph.ir), path)

    def close(self) -> None:
        """Frees the executables and their memory. A later call compiles again."""
        self._forward.clear()
        self._backward.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[Graph, Backend]:
        return self._graph, self._backend

    def __setstate__(self, state: tuple[Graph, Backend]) -> None:
        Model.__init__(self, *state)

    def __repr__(self) -> str:
        graph = self._graph
        inputs, outputs = (
            ", ".join(f"{name}: {declared}" for name, declared in side.items())
            for side in (graph.inputs, graph.outputs)
        )
        size = graph.parameter_count
        return f"Model({inputs} -> {outputs}; {len(graph.nodes)} nodes, {size:,} parameters)"

    def _repr_svg_(self) -> str:
        return model_svg(self._graph)


def backend_of(model: Model) -> Backend:
    if not isinstance(model, Model):
        raise ArgumentError(
            f"Expected a Model, not a {type(model).__name__}. Open one with workbench.load."
        )
    return model._backend  # noqa: SLF001 - the one place that reads it


def load(
    source: Source,
    *,
    data_dir: PathLike | None = None,
    engine: Literal["auto", "reference"] = "auto",
    device: Literal["cpu", "gpu"] = "cpu",
) -> Model:
    """Opens an ONNX model from a path, an `hf://` address, bytes or an `onnx.ModelProto`.

    `hf://owner/repo/path` fetches it from the Hugging Face Hub, and `repo@revision` pins it.
    `data_dir` is the folder of its external data, if that is not beside the file.
    `engine="reference"` computes everything in NumPy: slow, but a second opinion.
    `device="gpu"` runs the model, and trains it, on a GPU.

    >>> wb.load("model.onnx").summary()
    """
    backend = _backend_for(engine, device)
    return Model(read_graph(source, data_dir), backend)


def _backend_for(engine: str, device: str) -> Backend:
    if engine not in list(_BACKENDS):
        raise ArgumentError(f"engine must be {' or '.join(map(repr, _BACKENDS))}, not {engine!r}.")
    if device not in ("cpu", "gpu"):
        raise ArgumentError(f"device must be 'cpu' or 'gpu', not {device!r}.")
    if device == "cpu":
        return _BACKENDS[engine]
    if engine == "reference":
        raise ArgumentError("The reference engine runs only on the CPU. Leave out one of the two.")
    from workbench.backends.gpu.backend import open_gpu  # which most programs never need

    return open_gpu()
