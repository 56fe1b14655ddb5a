"""Texts, from training to predictions."""

import json
from io import StringIO
from pathlib import Path

import onnx
import pandas as pd
import pytest

from tests.support import oracle
from tests.text_models import CHAT, REVIEWS, TAGGED, decoder, encoder, write_tokenizer
from workbench.data.text.opening import tokenizer_near

TRAIN = "train repo/onnx/model.onnx --out tuned.onnx"


@pytest.fixture
def repository(workbench):
    Path("repo/onnx").mkdir(parents=True)
    onnx.save(encoder(), "repo/onnx/model.onnx")
    pd.DataFrame(REVIEWS, columns=["review", "stars"]).to_csv("reviews.csv", index=False)
    return write_tokenizer(Path("repo"))


def predictions(workbench, table):
    return pd.read_csv(StringIO(workbench(f"run tuned.onnx -i {table}").stdout)).prediction.tolist()


def test_a_classifier_is_one_command_and_resumes(workbench, repository):
    line = f"{TRAIN} -d reviews.csv --text review --label stars --new-head --validation 0.25"
    workbench(f"{line} --lr 0.05 --epochs 12")
    whole = Path("tuned.onnx").read_bytes()
    workbench(f"{line} --lr 0.05 --epochs 2")
    workbench(f"{line} --epochs 12 --resume tuned.checkpoint.safetensors")
    assert Path("tuned.onnx").read_bytes() == whole
    assert predictions(workbench, "reviews.csv") == [stars for _, stars in REVIEWS]


def test_quantize_finds_the_tokenizer_beside_the_model(workbench, repository):
    oracle()
    line = "quantize repo/onnx/model.onnx -d reviews.csv --text review --unlabelled --kind float16"
    assert "float16" in workbench(f"{line} --out small.onnx").stdout
    assert Path("small.onnx").exists()


def test_a_tagger_labels_each_word(workbench, repository):
    records = [{"words": words, "tags": tags} for words, tags in TAGGED]
    Path("t.jsonl").write_text("\n".join(map(json.dumps, records)))
    workbench(f"{TRAIN} -d t.jsonl --text words --label tags --new-head --lr 0.05 --epochs 20")
    assert predictions(workbench, "t.jsonl") == [" ".join(tags) for _, tags in TAGGED]


def test_a_language_model_learns_answers_with_adapters(workbench, repository):
    onnx.save(decoder(), "repo/onnx/model.onnx")
    write_tokenizer(repository, framed=False, eos_token="</s>", chat_template=CHAT)
    Path("chat.csv").write_text("q,a\na film ?,very good\nanna ?,no\n")
    Path("new.csv").write_text("q\nanna ?\na film ?\n")
    result = workbench(f"{TRAIN} -d chat.csv --text q --answer a --lora 8 --lr 0.03 --epochs 40")
    assert "loss next_token" in result.stderr
    assert predictions(workbench, "new.csv") == ["no", "very good"]


def test_mistakes_name_the_option(workbench, repository):
    line = f"{TRAIN} -d reviews.csv --label stars"
    assert "with --text" in workbench(line, code=1).stderr
    assert "with --new-head" in workbench(f"{line} --text review", code=1).stderr
    (repository / "tokenizer.json").unlink()
    assert "--tokenizer" in workbench(f"{line} --text review", code=2).stderr


@pytest.mark.parametrize("path", ["hf://us/ours@v2/onnx/m.onnx", "hf://us/ours/m.onnx@v2"])
def test_a_model_on_the_hub_has_the_tokenizer_of_its_revision(path):
    assert tokenizer_near(path) == "us/ours@v2"
