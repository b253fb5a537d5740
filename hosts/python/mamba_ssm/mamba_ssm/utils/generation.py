"""Generates text a token at a time, optionally by replaying a CUDA graph."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

import torch
from kiln import InvalidError
from mamba_ssm.utils._sampling import (
    modify_logit_for_repetition_penalty,
    modify_logits_for_min_p_filtering,
    modify_logits_for_top_k_filtering,
    modify_logits_for_top_p_filtering,
    sample,
)
from torch import Tensor

__all__ = [
    "DecodingCGCache",
    "GenerationMixin",
    "GenerationOutput",
    "InferenceParams",
    "decode",
    "modify_logit_for_repetition_penalty",
    "modify_logits_for_min_p_filtering",
    "modify_logits_for_top_k_filtering",
    "modify_logits_for_top_p_filtering",
    "sample",
    "update_graph_cache",
]


@dataclass
class InferenceParams:
    """The layers' states between calls. The caller advances seqlen_offset, which is 0 for a prompt."""

    max_seqlen: int
    max_batch_size: int
    seqlen_offset: int = 0
    batch_size_offset: int = 0
    key_value_memory_dict: dict[Any, Any] = field(default_factory=dict)
    lengths_per_sample: Tensor | None = None

    def reset(self, max_seqlen: int, max_batch_size: int) -> None:
        self.max_seqlen, self.max_batch_size, self.seqlen_offset = max_seqlen, max_batch_size, 0
        if self.lengths_per_sample is not None:
            self.lengths_per_sample.zero_()


@dataclass
class GenerationOutput:
    """`sequences` begins with the prompt. `scores` has the logits of each new token, (batch, vocabulary)."""

    sequences: Tensor
    scores: tuple[Tensor, ...] | None

    def __getitem__(self, key: str | int) -> Any:
        present = {name: value for name, value in vars(self).items() if value is not None}
        return present[key] if isinstance(key, str) else tuple(present.values())[key]


def _logits(
    model: Any, tokens: Tensor, positions: Tensor | None, params: InferenceParams, count: int
) -> Tensor:
    logits: Tensor = model(
        tokens, position_ids=positions, inference_params=params, num_last_tokens=count
    ).logits
    return logits


class _Graph:
    """One decoding step, captured. Capturing runs the model, and so spoils the states in `params`."""

    def __init__(
        self, model: Any, params: InferenceParams, length: int, device: torch.device, warmups: int
    ) -> None:
        self.tokens = torch.zeros(params.max_batch_size, length, dtype=torch.long, device=device)
        self.positions, self.graph = torch.zeros_like(self.tokens), torch.cuda.CUDAGraph()
        params.reset(params.max_seqlen, params.max_batch_size)
        params.seqlen_offset = 1
        # Autocast frees the weights that it has cached when it ends, and the graph would go on reading them.
        uncached = torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
        with torch.cuda.device(device), uncached:
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(warmups):
                    _logits(model, self.tokens, self.positions, params, length)
            with torch.cuda.graph(self.graph, stream=stream):
                self.logits = _logits(model, self.tokens, self.positions, params, length)
        params.seqlen_offset = 0


@dataclass
class DecodingCGCache:
    """A model's captured steps, by their number of tokens, and the states that they advance."""

    inference_params: InferenceParams
    max_seqlen: int
    _conditions: tuple[Any, ...]
    _graphs: dict[int, _Graph] = field(default_factory=dict)

    def run(self, input_ids: Tensor, position_ids: Tensor, seqlen: int) -> Tensor:
        """The logits of input_ids, which follow `seqlen` tokens."""
        step, lengths = self._graphs[input_ids.shape[1]], self.inference_params.lengths_per_sample
        if lengths is not None:
            lengths.fill_(seqlen)
        step.tokens.copy_(input_ids)
        step.positions.copy_(position_ids)
        step.graph.replay()
        return step.logits.clone()

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph belongs to one model's memory, so a copy of that model has no cache."""
        return type(None), ()


@torch.inference_mode()
def update_graph_cache(
    model: Any,
    cache: DecodingCGCache | None,
    batch_size: int,
    seqlen_og: int,
    max_seqlen: int,
    decoding_seqlens: tuple[int, ...] = (1,),
    dtype: torch.dtype | None = None,
    n_warmups: int = 2,
) -> DecodingCGCache:
    """`cache` if it serves this call, and else a new one. seqlen_og, the prompt's length, is not read."""
    parameters = list(model.parameters())
    device, dtype = parameters[0].device, dtype or parameters[0].dtype
    autocast = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda")
    # A graph holds addresses, so it cannot outlive a move of the weights.
    conditions = (
        batch_size,
        dtype,
        autocast,
        model.training,
        [parameter.data_ptr() for parameter in parameters],
    )
    if cache is None or cache._conditions != conditions or cache.max_seqlen < max_seqlen:
        states = model.allocate_inference_cache(batch_size, max_seqlen, dtype)
        lengths = torch.zeros(batch_size, dtype=torch.int32, device=device)
        cache = DecodingCGCache(
            InferenceParams(max_seqlen, batch_size, 0, 0, states, lengths), max_seqlen, conditions
        )
    for length in decoding_seqlens:
        if length not in cache._graphs:
            cache._graphs[length] = _Graph(model, cache.inference_params, length, device, n_warmups)
    cache.inference_params.reset(max_seqlen, batch_size)
    return cache


@torch.inference_mode()
def decode(
    input_ids: Tensor,
    model: Any,
    max_length: int,
    top_k: int = 1,
    top_p: float = 0.0,
    min_p: float = 0.0,
    temperature: float = 1.0,
    repetition_penalty: float = 1.0,
    eos_token_id: int | None = None,
    teacher_outputs: Tensor | None = None,
    vocab_size: int | None = None,
    cg: bool = False,
    enable_timing: bool = False,
    output_scores: bool = False,
    streamer: Any = None,
) -> GenerationOutput:
    """Extends input_ids, (batch, length), by at least one token and otherwise to max_length.

    It ends sooner if every row gives eos_token_id in the same step. Tokens come from teacher_outputs for as
    long as it lasts. Logits from vocab_size on are dropped. `cg` replays a CUDA graph, which the model keeps.
    """
    if input_ids.dim() != 2 or input_ids.shape[1] == 0:
        raise InvalidError(
            f"input_ids must be (batch, length) and not empty, but is {tuple(input_ids.shape)}"
        )
    batch, prompt_length = input_ids.shape
    max_length = max(max_length, prompt_length + 1)
    graphs, params = None, InferenceParams(max_length, batch)
    if cg and input_ids.is_cuda:
        graphs = update_graph_cache(
            model, getattr(model, "_decoding_cache", None), batch, prompt_length, max_length
        )
        model._decoding_cache, params = graphs, graphs.inference_params
    if streamer is not None:
        streamer.put(input_ids.cpu())

    start, pieces, scores = time.perf_counter(), [input_ids], []
    for length in range(prompt_length, max_length):
        offset = params.seqlen_offset
        positions = torch.full((batch, 1), offset, device=input_ids.device) if offset else None
        if graphs is None or positions is None:
            logits = _logits(model, pieces[-1], positions, params, 1)[:, -1, :vocab_size]
        else:
            logits = graphs.run(pieces[-1], positions, offset)[:, -1, :vocab_size]
        params.seqlen_offset = length
        if output_scores:
            scores.append(logits.clone())
        if teacher_outputs is not None and length < teacher_outputs.shape[1]:
            token = teacher_outputs[:, length]
        else:
            if repetition_penalty != 1:
                pieces = [torch.cat(pieces, 1)]
                modify_logit_for_repetition_penalty(logits, pieces[0], repetition_penalty)
            token = sample(logits, top_k, top_p, min_p, temperature)
        pieces.append(token[:, None])
        if streamer is not None:
            streamer.put(pieces[-1].cpu())
        if eos_token_id is not None and bool((token == eos_token_id).all()):
            break

    if streamer is not None:
        streamer.end()
    if enable_timing:
        pieces[-1].cpu()  # which waits for the GPU
        print(f"The prompt and decoding took {1000 * (time.perf_counter() - start):.0f} ms")
    return GenerationOutput(torch.cat(pieces, 1), tuple(scores) if output_scores else None)


class GenerationMixin:
    """Gives `generate` to a model that is called as MambaLMHeadModel is."""

    def allocate_inference_cache(
        self, batch_size: int, max_seqlen: int, dtype: torch.dtype | None = None, **kwargs: Any
    ) -> dict[int, Any]:
        raise NotImplementedError(f"{type(self).__name__} must define allocate_inference_cache for cg=True")

    def generate(
        self,
        input_ids: Tensor,
        max_length: int,
        top_k: int = 1,
        top_p: float = 0.0,
        min_p: float = 0.0,
        temperature: float = 1.0,
        return_dict_in_generate: bool = False,
        output_scores: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The prompt and its continuation, or a GenerationOutput. Other arguments are those of `decode`."""
        output = decode(
            input_ids,
            self,
            max_length,
            top_k,
            top_p,
            min_p,
            temperature,
            output_scores=output_scores,
            **kwargs,
        )
        return output if return_dict_in_generate else output.sequences
