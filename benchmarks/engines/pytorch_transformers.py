import peft
import torch
import transformers

from benchmarks.streams import (
    CLASSES,
    FINE_TUNING_RATE,
    LORA_RANK,
    LORA_TARGETS,
    PADDING_LABEL,
    Run,
    Stream,
    fresh_weight,
)
from benchmarks.workloads import ADAMW, THREADS


class PooledClassifier(torch.nn.Module):
    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(
            stream.source, add_pooling_layer=False
        )
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, CLASSES)
        self.head.weight.data = torch.tensor(fresh_weight("head.weight", self.head.weight.shape))
        self.head.bias.data.zero_()

    def forward(self, feeds: dict[str, torch.Tensor]) -> torch.Tensor:
        tokens, mask = self.encoder(**feeds).last_hidden_state, feeds["attention_mask"][..., None]
        return self.head((tokens * mask).sum(1) / mask.sum(1))


class AdaptedDecoder(torch.nn.Module):
    def __init__(self, stream: Stream) -> None:
        super().__init__()
        base = transformers.AutoModelForCausalLM.from_pretrained(stream.source, dtype=torch.float32)
        lora = peft.LoraConfig(r=LORA_RANK, lora_alpha=LORA_RANK, target_modules=list(LORA_TARGETS))
        self.decoder = peft.get_peft_model(base, lora)
        for name, x in base.named_parameters():
            if (factor := name.removesuffix(".default.weight")).endswith("lora_A"):
                x.data = torch.tensor(fresh_weight(factor, x.shape[::-1]).T.copy())

    def forward(self, feeds: dict[str, torch.Tensor]) -> torch.Tensor:
        inputs = {name: x for name, x in feeds.items() if not name.startswith("past_key_values")}
        return self.decoder(**inputs, use_cache=False).logits


def runner(stream: Stream) -> Run:
    torch.set_flush_denormal(True)
    torch.set_num_threads(THREADS)
    # The ONNX files have no dropout.
    model = (AdaptedDecoder if stream.task == "LoRA" else PooledClassifier)(stream).eval()
    trained = [x for x in model.parameters() if x.requires_grad]
    optimizer = torch.optim.AdamW(trained, **ADAMW | {"lr": FINE_TUNING_RATE}, fused=True)

    def step(feeds: dict) -> dict:
        tensors = {name: torch.from_numpy(x) for name, x in feeds.items()}
        labels = tensors.pop("labels").ravel()
        optimizer.zero_grad()
        scores = model(tensors).flatten(0, -2)
        loss = torch.nn.functional.cross_entropy(scores, labels, ignore_index=PADDING_LABEL)
        loss.backward()
        optimizer.step()
        return {"loss": loss.item()}

    return step
