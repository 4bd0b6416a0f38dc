"""Whisper's encoder, and a decoder whose beams share one copy of what they attend to in the audio."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.cudnn import without_cudnn
from qe_ray.engine.kernels import Kernels, Norm
from qe_ray.engine.packing import Batch
from qe_ray.engine.products import Linear
from qe_ray.engine.shards import Shards
from qe_ray.engine.whisper.layout import FRAMES_PER_POSITION, Stack, WhisperShape

_NORM_EPS = 1e-5
_WINDOWS_ENCODED = {"cpu": 1, "cuda": 16}  # at a time; one window already fills a processor's cache


class _Loader:
    """Builds layers from the weights of these names."""

    def __init__(self, weights: Shards, kernels: Kernels) -> None:
        self.weights, self.kernels = weights, kernels

    def fp32(self, name: str) -> Tensor:
        return self.kernels.exact(self.weights[name])

    def linear(self, *names: str, gelu: bool = False) -> Linear:
        """One product for all these layers. A convolution becomes a product with its taps side by side."""
        weights = [self.weights[f"{name}.weight"].flatten(1) for name in names]
        biases = [
            torch.zeros(len(weight)) if name.endswith("k_proj") else self.weights[f"{name}.bias"]
            for name, weight in zip(names, weights, strict=True)
        ]
        return self.kernels.linear(weights, biases, gelu)

    def norm(self, name: str) -> Norm:
        return self.kernels.norm(self.fp32(f"{name}.weight"), self.fp32(f"{name}.bias"), _NORM_EPS, pre_norm=True)

    def norm_before(self, stack: Stack, index: int) -> Norm:
        """The norm that gives block `index` its input. One past the last block stands for the output."""
        if index == stack.layers:
            return self.norm(f"model.{stack.name}.layer_norm")
        return self.norm(f"{stack.block(index)}.self_attn_layer_norm")


class _Block:
    """The layers that both stacks have. Each norm adds a sublayer's output to the stream, and opens the next one."""

    def __init__(self, load: _Loader, stack: Stack, index: int) -> None:
        name = stack.block(index)
        self.qkv = load.linear(*(f"{name}.self_attn.{part}_proj" for part in "qkv"))
        self.attention_out = load.linear(f"{name}.self_attn.out_proj")
        self.feed_forward_norm = load.norm(f"{name}.final_layer_norm")
        self.up, self.down = load.linear(f"{name}.fc1", gelu=True), load.linear(f"{name}.fc2")
        self.last_norm = load.norm_before(stack, index + 1)

    def feed_forward(self, hidden: Tensor, update: Tensor) -> tuple[Tensor, Tensor]:
        hidden, normed = self.feed_forward_norm(hidden, update)
        return self.last_norm(hidden, self.down(self.up(normed)))


class _DecoderBlock(_Block):
    """It also attends to the encoded audio."""

    def __init__(self, load: _Loader, stack: Stack, index: int) -> None:
        super().__init__(load, stack, index)
        name = f"{stack.block(index)}.encoder_attn"
        self.audio_norm = load.norm(f"{name}_layer_norm")
        self.audio_query, self.audio_out = load.linear(f"{name}.q_proj"), load.linear(f"{name}.out_proj")
        self.audio_keys_and_values = load.linear(f"{name}.k_proj", f"{name}.v_proj")


class Network:
    """The weights of a Whisper model on one device."""

    def __init__(self, shape: WhisperShape, weights: Shards, kernels: Kernels) -> None:
        load, encoder, decoder = _Loader(weights, kernels), shape.encoder, shape.decoder
        self.shape, self.device, self.dtype = shape, kernels.device, kernels.product_dtype
        self.convolutions = [load.linear(f"model.encoder.conv{number}", gelu=True) for number in (1, 2)]
        self.audio_positions = load.fp32("model.encoder.embed_positions.weight")
        self.encoder_norm = load.norm_before(encoder, 0)
        self.encoder_blocks = [_Block(load, encoder, index) for index in range(encoder.layers)]
        self.attend = kernels.attention(shape.hidden // encoder.heads)
        self.words = weights["model.decoder.embed_tokens.weight"].to(self.device)
        self.text_positions = load.fp32("model.decoder.embed_positions.weight")
        self.decoder_norm = load.norm_before(decoder, 0)
        self.decoder_blocks = [_DecoderBlock(load, decoder, index) for index in range(decoder.layers)]
        self.output = kernels.linear([self.words])

    def bytes_per_window(self, beams: int) -> int:
        """The most memory that a window's keys and values take while it is decoded."""
        positions = self.shape.encoder.positions + beams * self.shape.decoder.positions
        return 2 * self.shape.decoder.layers * positions * self.shape.hidden * self.dtype.itemsize

    def encode(self, spectrograms: Tensor) -> Tensor:
        """(windows, mel bins, frames) -> (windows * positions, hidden)."""
        windows, frames = len(spectrograms), spectrograms.to(self.device).transpose(1, 2)
        for convolution, stride in zip(self.convolutions, (1, FRAMES_PER_POSITION), strict=True):
            taps = functional.pad(frames, (0, 0, 1, 1)).unfold(1, 3, stride)
            frames = convolution(taps.flatten(2).flatten(0, 1)).unflatten(0, (windows, -1))
        hidden, normed = self.encoder_norm(self.audio_positions.repeat(windows, 1), frames.flatten(0, 1))
        batch = Batch.pack([[0] * self.shape.encoder.positions] * windows, self.device, pad_id=None)
        for block in self.encoder_blocks:
            attended = self.attend(block.qkv(normed).unflatten(1, (3, self.shape.encoder.heads, -1)), batch)
            hidden, normed = block.feed_forward(hidden, block.attention_out(attended))
        return normed


class Decoding:
    """Some windows while their tokens are chosen. Each has the same number of beams, which lie side by side."""

    def __init__(self, network: Network, spectrograms: Tensor) -> None:
        self._network, shape = network, network.shape
        self._heads, self._size = shape.decoder.heads, shape.hidden // shape.decoder.heads
        sizes = (len(spectrograms), shape.decoder.layers, 2, self._heads, shape.encoder.positions, self._size)
        # The keys and values of the audio, for each window, and those of the tokens so far, for each beam.
        self._audio = torch.empty(sizes, device=network.device, dtype=network.dtype)
        self._text = list(self._audio[..., :0, :].unbind(1))
        self._parents = torch.arange(len(spectrograms), device=network.device)
        step = _WINDOWS_ENCODED[network.device.type]
        for audio, windows in zip(self._audio.split(step), spectrograms.split(step), strict=True):
            encoded = network.encode(windows)
            for layer, block in enumerate(network.decoder_blocks):
                projected = block.audio_keys_and_values(encoded).view(len(windows), -1, 2, self._heads, self._size)
                audio[:, layer] = projected.permute(0, 2, 3, 1, 4)

    @without_cudnn
    def step(self, tokens: Tensor) -> Tensor:
        """Gives each beam one more token, and returns the logits of the next: (beams,) -> (beams, vocabulary)."""
        network, beams, position = self._network, len(tokens), self._text[0].shape[-2]
        parents, self._parents = self._parents, torch.arange(beams, device=network.device)
        positions = network.text_positions[position].repeat(beams, 1)
        hidden, normed = network.decoder_norm(network.words[tokens].float(), positions)
        for layer, block in enumerate(network.decoder_blocks):
            qkv = block.qkv(normed).view(beams, 3, self._heads, 1, self._size)
            self._text[layer] = torch.cat([self._text[layer].index_select(0, parents), qkv[:, 1:]], dim=-2)
            attended = _attend(qkv[:, 0], self._text[layer])
            hidden, normed = block.audio_norm(hidden, block.attention_out(attended.reshape(beams, -1)))
            # A window's beams attend to its audio together, as if they were the tokens of one sequence.
            queries = block.audio_query(normed).view(len(self._audio), -1, self._heads, self._size).transpose(1, 2)
            attended = _attend(queries, self._audio[:, layer])
            hidden, normed = block.feed_forward(hidden, block.audio_out(attended.transpose(1, 2).reshape(beams, -1)))
        return network.output(normed).float()

    def continue_with(self, windows: Sequence[int], parents: Tensor) -> None:
        """Keeps these windows, whose beams go on from the beams `parents`. No window may move to a later place."""
        for place, window in enumerate(windows):
            if place != window:
                self._audio[place] = self._audio[window]
        self._audio, self._parents = self._audio[: len(windows)], parents


def _attend(queries: Tensor, keys_and_values: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(queries, keys_and_values[:, 0], keys_and_values[:, 1])
