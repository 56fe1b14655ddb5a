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
