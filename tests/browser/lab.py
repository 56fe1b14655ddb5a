"""Real JupyterLab on 127.0.0.1, in headless Chromium."""

import json
import os
import re
import secrets
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
from playwright.sync_api import expect, sync_playwright

from tests.jupyter_server import running

ROOT = Path(__file__).parents[2]
PATIENCE = 180  # seconds; the first step on a machine compiles the kernels
COMPILING = re.compile(r"^Compiling kernels for this processor\. They are kept for next time\.\s*$")

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}
QUIET_CHROMIUM = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
]


class Notebook:
    """A notebook, open in a page. `dashboard` is the widget that it shows: one, or a panel."""

    def __init__(self, page, folder):
        self.page, self.folder = page, folder
        self.dashboard = page.locator(".wb-dashboard, .wb-panel:not(.wb-dashboard *)")
        self.faults = []
        page.on("request", self._check_host)
        page.on("websocket", self._check_host)
        page.on("pageerror", lambda error: self._check_error(f"{error}\n{error.stack}"))
        page.on("console", self._check_console)

    def _check_host(self, request):
        url = urlsplit(request.url)
        if url.scheme not in ("blob", "data") and url.hostname != "127.0.0.1":
            self.faults.append(f"A request went to {request.url}")

    def _check_console(self, message):
        if message.type == "error":
            self._check_error(f"{message.text} at {message.location['url']}")

    def _check_error(self, text):
        # Our scripts run from blob: addresses, and anywidget reports on them under its name.
        if "blob:" in text or "anywidget" in text:
            self.faults.append(text)

    def command(self, name, **arguments):
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def wait_for_kernel(self):
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
            " === 'idle'"
        )

    @contextmanager
    def visiting(self, path):
        """Meanwhile, the methods are about another notebook, with a kernel of its own."""
        current = "jupyterapp.shell.currentWidget"
        home = self.page.evaluate(f"{current}.context.path")
        self.command("docmanager:open", path=path)
        self.page.wait_for_function(f"path => {current}?.context.path === path", arg=path)
        try:
            self.wait_for_kernel()
            yield
        finally:
            closing = "async (widget) => (await widget.sessionContext.shutdown(), widget.dispose())"
            self.page.evaluate(f"({closing})({current})")
            self.command("docmanager:open", path=home)
            self.page.wait_for_function(f"path => {current}?.context.path === path", arg=home)

    def run_cell(self, cell_id, source=None):
        self.page.evaluate(
            """([id, source]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = notebook.widgets.findIndex((c) => c.model.id === id);
                if (source) notebook.activeCell.model.sharedModel.setSource(source);
            }""",
            [cell_id, source],
        )
        self.command("notebook:run-cell")

    def show(self, source):
        """Runs the first cell with this code, which ends in a widget, and waits for the picture."""
        self.run_cell("first", source)
        errors = self.page.locator("[data-mime-type='application/vnd.jupyter.stderr']")
        errors = errors.filter(has_not_text=COMPILING)
        expect(self.dashboard.or_(errors).first).to_be_visible()
        assert not errors.count(), errors.all_inner_texts()
        expect(self.page.locator(".wb-panel[aria-busy]").first).to_be_attached()
        self.settle()

    def run(self, source):
        """Runs the second cell with this code."""
        self.run_cell("second", source)
        self.settle()

    def ask(self, expression):
        """Its value in the kernel. The request is silent, so the dashboard does not notice it."""
        reply = self.page.evaluate(
            """async (value) => {
                const { kernel } = jupyterapp.shell.currentWidget.sessionContext.session;
                const request = { code: "", silent: true, user_expressions: { value } };
                return (await kernel.requestExecute(request).done).content.user_expressions.value;
            }""",
            f"__import__('IPython').display.JSON([{expression}])",
        )
        assert reply["status"] == "ok", reply
        return reply["data"]["application/json"][0]

    def control(self, role, name):
        return self.dashboard.get_by_role(role, name=name, exact=True)

    def press(self, name):
        self.control("button", name).click()
        self.settle()

    def enter(self, label, text):
        field = self.control("textbox", label)
        field.clear()
        field.press_sequentially(text)  # key by key, since JupyterLab has uses for most keys
        field.press("Enter")
        self.settle()

    def settle(self):
        expect(self.page.locator(".wb-panel[aria-busy=true]:visible")).to_have_count(0)

    def open_tab(self, title):
        self.control("tab", title).click()
        expect(self.dashboard.get_by_role("group", name=title, exact=True).first).to_be_visible()
        self.settle()

    def use_theme(self, name):
        """Light or Dark."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-name", f"JupyterLab {name}"
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def reading(self, label):
        return self.dashboard.locator(f"[data-reading='{label}']")

    def number(self, label):
        return float(self.reading(label).inner_text().replace(",", "").replace("−", "-"))

    def notice(self, panel):
        return self.page.locator(f".wb-{panel} .wb-notice")

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "The page never came to the expected state."
            self.page.wait_for_timeout(50)

    def screenshot(self, name):
        self.page.mouse.move(0, 0)
        self.dashboard.screenshot(path=ROOT / "screenshots" / f"{name}.png")


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def serving(home):
    """Gives the address of a notebook, with {} for its path."""
    for name, settings in SETTINGS.items():
        path = home / "config/lab/user-settings/@jupyterlab" / f"{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))

    token = secrets.token_hex()
    options = [
        "--no-browser",
        "--ServerApp.ip=127.0.0.1",
        "--ServerApp.port=0",
        "--ServerApp.allow_root=True",
        f"--IdentityProvider.token={token}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
    ]
    environment = os.environ | {
        f"JUPYTER_{kind}_DIR": str(home / kind.lower()) for kind in ("CONFIG", "DATA", "RUNTIME")
    }
    environment["IPYTHONDIR"] = str(home / "ipython")
    with running([sys.executable, "-m", "jupyterlab", *options], home, environment) as server:
        yield f"{server['url']}lab/tree/{{}}?token={token}&reset"


@contextmanager
def scratch_notebook(home):
    """Two empty cells, in a folder beside a copy of the assets."""
    shutil.copytree(ROOT / "assets", home / "assets")
    (home / "notebooks").mkdir()
    cells = [nbformat.v4.new_code_cell(id=name) for name in ("first", "second")]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    content = nbformat.v4.new_notebook(cells=cells, metadata=kernel)
    nbformat.write(content, home / "notebooks/scratch.ipynb")

    expect.set_options(timeout=PATIENCE * 1000)
    with serving(home) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=QUIET_CHROMIUM)
        page = browser.new_page(viewport={"width": 1400, "height": 1500})
        page.set_default_timeout(PATIENCE * 1000)
        notebook = Notebook(page, home / "notebooks")
        page.goto(address.format("notebooks/scratch.ipynb"))
        notebook.wait_for_kernel()
        notebook.command("application:toggle-left-area")
        notebook.run("import numpy as np, workbench as wb")
        yield notebook
        browser.close()
