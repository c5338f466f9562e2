"""Fine-tunes a sentence-transformers model with VCLoss. It needs sentence-transformers[train]."""

import sys
import tempfile

import torch
from datasets import Dataset
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from torch import Tensor, nn

import vcfast

# In place of your own rows: three intents that the pretrained model mixes up, as it groups by noun.
NOUNS = ["card", "account", "transfer", "loan", "app", "pin", "invoice", "wallet"]
PHRASES = [
    ["cancel my {}", "I no longer want the {}", "get rid of this {}"],
    ["my {} is broken", "the {} does not work", "something is wrong with my {}"],
    ["what does the {} cost", "is there a fee for a {}", "price of the {}"],
]


def rows(nouns: list[str]) -> dict[str, list]:
    pairs = [(p.format(n), label) for label, own in enumerate(PHRASES) for p in own for n in nouns]
    return {"text": [text for text, _ in pairs], "label": [label for _, label in pairs]}


class ClosestRivals(nn.Module):
    """The trainer hands a loss the tokens, and leaves it to embed them."""

    def __init__(self, model: SentenceTransformer) -> None:
        super().__init__()
        self.model, self.loss = model, vcfast.VCLoss()

    def forward(self, columns: list[dict[str, Tensor]], labels: Tensor) -> Tensor:
        return self.loss(self.model(columns[0])["sentence_embedding"], labels)


def precision_at_5(model: SentenceTransformer, test: dict[str, list]) -> float:
    embeddings = model.encode(test["text"], convert_to_tensor=True, normalize_embeddings=True).cpu()
    nearest, labels = (
        (embeddings @ embeddings.T).topk(6).indices[:, 1:],
        torch.tensor(test["label"]),
    )
    return (labels[nearest] == labels[:, None]).double().mean().item()


name = sys.argv[1] if len(sys.argv) > 1 else "sentence-transformers/all-MiniLM-L6-v2"
model, test = SentenceTransformer(name), rows(NOUNS[4:])
before = precision_at_5(model, test)
with tempfile.TemporaryDirectory() as folder:
    arguments = SentenceTransformerTrainingArguments(
        folder, max_steps=20, per_device_train_batch_size=18, save_strategy="no", report_to="none"
    )
    train = Dataset.from_dict(rows(NOUNS[:4]))
    SentenceTransformerTrainer(model, arguments, train, loss=ClosestRivals(model)).train()
print(
    f"precision at 5 on unseen nouns: {before:.0%} before, {precision_at_5(model, test):.0%} after"
)
