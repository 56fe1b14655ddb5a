"""The engines, and the processes in which they run."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import Any, Self

from benchmarks.environment import OVERLAY, PEERS, ROOT, peers_python


class BenchmarkError(Exception):
    """Something could not be measured."""


@dataclass(frozen=True)
class Engine:
    name: str
    module: str
    in_peers_environment: bool = False
    variables: tuple[tuple[str, str], ...] = ()


# With the second, a process would compile all its imports each time.
_NOT_INHERITED = "OPENBLAS_", "PYTHONDONTWRITEBYTECODE"
_TORCH_CACHE = ("TORCHINDUCTOR_CACHE_DIR", str(PEERS / "torch-cache"))

OURS = Engine("Workbench", "ours")
PYTORCH = Engine("PyTorch", "pytorch", in_peers_environment=True)
COMPILED = Engine(
    "torch.compile", "pytorch_compiled", in_peers_environment=True, variables=(_TORCH_CACHE,)
)
TRANSFORMERS = Engine("PyTorch", "pytorch_transformers", in_peers_environment=True)
JAX = Engine("JAX", "jax_jit", in_peers_environment=True)
ORT_TRAINING = Engine("ONNX Runtime", "ort_training", in_peers_environment=True)
ORT = Engine("ONNX Runtime", "ort_inference")
OPENVINO = Engine(
    "OpenVINO", "openvino_cpu", in_peers_environment=True, variables=(("PYTHONPATH", str(OVERLAY)),)
)


class Process:
    """A `benchmarks.worker.Worker`, seen from outside. Its chatter is shown only if it dies."""

    def __init__(self, engine: Engine) -> None:
        python = peers_python() if engine.in_peers_environment else sys.executable
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self._log = TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, "-m", "benchmarks.worker", engine.module],
            cwd=ROOT,
            env=inherited | dict(engine.variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def call(self, method: str, *arguments: object) -> Any:
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            result, error = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError):
            status = self._process.wait()
            self._log.seek(0)
            last_words = self._log.read().strip().rpartition("\n")[2]
            error = f"its process ended with status {status}. {last_words}"
        if error:
            raise BenchmarkError(error)
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._log, self._process:
            pass  # leaving closes the pipes and waits
