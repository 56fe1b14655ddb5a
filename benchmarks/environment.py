"""The environment in which the rivals run."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".venv-peers"
OVERLAY = PEERS / "overlay"
_REQUIREMENTS = Path(__file__).with_name("peers.txt")
_OVERLAY_REQUIREMENTS = Path(__file__).with_name("overlay.txt")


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


def overlay() -> Path:
    """A folder of packages for the rivals' PYTHONPATH, made in the same way."""
    python, installed = peers_python(), OVERLAY / "installed.txt"
    if not installed.exists() or installed.read_text() != _OVERLAY_REQUIREMENTS.read_text():
        print(f"Installing OpenVINO and GenAI into {OVERLAY}", file=sys.stderr)
        shutil.rmtree(OVERLAY, ignore_errors=True)
        install = ["pip", "install", "--no-deps", "--target", OVERLAY]
        subprocess.run([python, "-m", *install, "-qqr", _OVERLAY_REQUIREMENTS], check=True)
        shutil.copy(_OVERLAY_REQUIREMENTS, installed)
    return OVERLAY
