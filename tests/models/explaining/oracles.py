"""Word scores, the slow and plain way, from what transformers reports."""

import re

import pytest
import torch


@torch.inference_mode()
def attention_times_norm(peer, value_layer, ids, layer):
    """(heads, tokens)"""
    values = []
    with value_layer.register_forward_hook(lambda module, inputs, output: values.append(output[0])):
        attention = peer(ids, output_attentions=True).attentions[layer - 1][0]
    norms = values[0].view(ids.shape[1], len(attention), -1).norm(dim=2).T
    return (attention * norms[:, None, :]).mean(1)


def by_word(text, offsets, weights, combine):
    words = []
    for word in re.finditer(r"[一-鿿。]|[^\s一-鿿。]+", text):
        pairs = zip(offsets, weights.tolist(), strict=False)
        inside = [weight for (start, end), weight in pairs if start < word.end() and word.start() < end and start < end]
        words.append((*word.span(), combine(inside)))
    return words


def assert_words(words, expected):
    assert len(expected) > 1
    assert [(word["start"], word["end"]) for word in words] == [(start, end) for start, end, _ in expected]
    assert [word["weight"] for word in words] == pytest.approx([weight for *_, weight in expected], abs=1e-5)
