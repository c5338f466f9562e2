"""MiniLM with its last two layers to train, on text that has been through the others once."""

import copy
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TRAINED_LAYERS, MOST_TOKENS = 2, 64


@cache
def _pretrained() -> nn.Module:
    from transformers import AutoModel

    return AutoModel.from_pretrained(MODEL).eval()


@torch.no_grad()
def frozen_states(texts: list[str], path: Path) -> list[Tensor]:
    """Each text's token states before the trained layers. `path` keeps them for later runs."""
    if not path.exists():
        from transformers import AutoTokenizer

        tokenize, states = AutoTokenizer.from_pretrained(MODEL), {}
        for rows in torch.tensor([len(text) for text in texts]).argsort().split(128):
            options = {"truncation": True, "max_length": MOST_TOKENS, "return_tensors": "pt"}
            batch = tokenize([texts[row] for row in rows], padding=True, **options)
            hidden = _pretrained()(**batch, output_hidden_states=True).hidden_states
            lengths = batch.attention_mask.sum(1)
            for row, tokens, length in zip(rows, hidden[-1 - TRAINED_LAYERS], lengths, strict=True):
                states[int(row)] = tokens[:length]
        ordered = [states[row] for row in range(len(texts))]
        torch.save((torch.cat(ordered), [len(tokens) for tokens in ordered]), path)
    tokens, lengths = torch.load(path, mmap=True)
    return list(tokens.split(lengths))


class Encoder(nn.Module):
    """It pads only for attention, which makes a step on short texts three times as quick."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = copy.deepcopy(_pretrained().encoder.layer[-TRAINED_LAYERS:])
        self.heads = _pretrained().config.num_attention_heads

    def forward(self, states: list[Tensor]) -> Tensor:
        """Returns the mean of each text's tokens."""
        x, lengths = torch.cat(states), torch.tensor([len(tokens) for tokens in states])
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        places = mask.flatten().nonzero()[:, 0]

        def padded(tokens: Tensor) -> Tensor:
            flat = tokens.new_zeros(mask.numel(), tokens.shape[1]).index_copy_(0, places, tokens)
            return flat.view(*mask.shape, self.heads, -1).transpose(1, 2)

        for layer in self.layers:
            own = layer.attention.self
            parts = (padded(project(x)) for project in (own.query, own.key, own.value))
            mixed = nn.functional.scaled_dot_product_attention(*parts, mask[:, None, None])
            x = layer.attention.output(
                mixed.transpose(1, 2).reshape(mask.numel(), -1).index_select(0, places), x
            )
            x = layer.output(layer.intermediate(x), x)
        sums = x.new_zeros(len(states), x.shape[1]).index_add(
            0, torch.repeat_interleave(lengths), x
        )
        return sums / lengths[:, None]
