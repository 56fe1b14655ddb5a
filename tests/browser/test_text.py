import onnx
import pytest
from playwright.sync_api import expect

from tests.text_models import VOCABULARY, decoder, write_tokenizer

pytestmark = pytest.mark.browser

MARKUP = "<img src=x>"


def test_a_language_model_is_opened_prompted_and_looked_into(notebook):
    words = {MARKUP if token == "##ly" else token: n for token, n in VOCABULARY.items()}
    folder = write_tokenizer(notebook.folder / "decoder", framed=False, words=words)
    onnx.save(decoder(), folder / "model.onnx")
    (folder / "chat.csv").write_text("q,a\n" + f"a film {MARKUP},very good\n" * 5)
    notebook.show("bench = wb.Workbench()\nbench")
    notebook.enter("Model path", "decoder/model.onnx")
    notebook.enter("Data path", "decoder/chat.csv")
    expect(notebook.control("combobox", "Answer")).to_have_value("a")
    expect(notebook.control("textbox", "Tokenizer")).to_have_value("decoder/tokenizer.json")
    notebook.press("Start")
    notebook.enter("Prompt", "the plot")
    written = notebook.ask(
        "wb.generate(bench.session, 'the plot', tokenizer='decoder', max_tokens=48)"
    )
    expect(notebook.reading("Written")).to_have_text(written)
    notebook.press("Attention")
    notebook.control("button", "film").click()
    expect(notebook.reading("Attention")).to_contain_text("Where “film” looks")
    expect(notebook.control("button", "good")).to_have_attribute("title", "0.0%")
    notebook.open_tab("Predictions")
    expect(notebook.dashboard.locator(".wb-sample-rows")).to_contain_text(MARKUP)
    assert not notebook.dashboard.locator("img").count()
