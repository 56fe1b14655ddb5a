"""Starts a Jupyter server, and waits until it listens."""

import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

PATIENCE = 180  # seconds


@contextmanager
def running(command, home, environment):
    """Gives the server's own record, with its "url" and "token". Its log is lab.log in `home`."""
    log = home / "lab.log"
    with log.open("w") as output:
        server = subprocess.Popen(command, cwd=home, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + PATIENCE
        while "is running at" not in log.read_text():
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        (record,) = Path(environment["JUPYTER_RUNTIME_DIR"]).glob("jpserver-*.json")
        yield json.loads(record.read_text())
    finally:
        server.terminate()
        server.wait()
