"""The environment in which the rivals run."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".venv-peers"
_REQUIREMENTS = Path(__file__).with_name("peers.txt")


def peers_python() -> Path:
    """Its interpreter. The environment is made on first use, and again when the pins change."""
    python, installed = PEERS / "bin" / "python", PEERS / "installed.txt"
    if not installed.exists() or installed.read_text() != _REQUIREMENTS.read_text():
        base = sys.executable if sys.version_info[:2] == (3, 11) else shutil.which("python3.11")
        if base is None:
            sys.exit("ONNX Runtime's training needs Python 3.11. Put python3.11 on the PATH.")
        print(f"Installing PyTorch, JAX and ONNX Runtime into {PEERS}", file=sys.stderr)
        subprocess.run([base, "-m", "venv", "--clear", PEERS], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qqr", _REQUIREMENTS], check=True)
        shutil.copy(_REQUIREMENTS, installed)
    return python
