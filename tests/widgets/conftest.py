import pytest


@pytest.fixture
def opened():
    """Takes a new dashboard or panel, and returns it once it shows. It is closed after the test."""
    widgets = []

    def keep(widget):
        widgets.append(widget)
        widget._workspace.settle()
        return widget

    yield keep
    for widget in widgets:
        widget.close()


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty folder, as the kernel's."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def upload():
    """Sends {name: bytes} to a panel as its script does, in two chunks each."""

    def send(panel, files, **details):
        panel._perform("announce", files=[{"name": n, "size": len(x)} for n, x in files.items()])
        for index, content in enumerate(files.values()):
            half = len(content) // 2
            for offset, payload in [(0, content[:half]), (half, content[half:])]:
                panel._perform("receive", index=index, offset=offset, payload=payload)
        panel._perform("uploaded", **details)

    return send
