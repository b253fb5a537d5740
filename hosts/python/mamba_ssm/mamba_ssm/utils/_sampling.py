"""Chooses the next token from logits, (batch, vocabulary). The `modify_` functions work in place."""

from __future__ import annotations

import math

import torch
from kiln import InvalidError
from torch import Tensor


def modify_logits_for_top_k_filtering(logits: Tensor, top_k: int) -> None:
    """Keeps the top_k likeliest tokens, and any that tie with the last of them."""
    logits.masked_fill_(logits < logits.topk(top_k).values[..., -1:], -math.inf)


def modify_logits_for_top_p_filtering(logits: Tensor, top_p: float) -> None:
    """Keeps the fewest tokens whose probabilities reach top_p. 0 keeps all."""
    if 0 < top_p < 1:
        probabilities, order = logits.float().softmax(-1).sort(descending=True)
        is_needless = probabilities.cumsum(-1) - probabilities >= top_p
        logits.masked_fill_(is_needless.scatter(-1, order, is_needless), -math.inf)


def modify_logits_for_min_p_filtering(logits: Tensor, min_p: float) -> None:
    """Keeps the tokens that are at least min_p times as likely as the likeliest."""
    if min_p > 0:
        logits.masked_fill_(logits < logits.amax(-1, keepdim=True) + math.log(min_p), -math.inf)


def modify_logit_for_repetition_penalty(
    logits: Tensor, prev_output_tokens: Tensor, repetition_penalty: float = 1.0
) -> Tensor:
    """Makes the tokens seen so far less likely, whatever the sign of their logits."""
    if repetition_penalty == 1:
        return logits
    if not repetition_penalty > 0:
        raise InvalidError(f"repetition_penalty must be positive, but is {repetition_penalty}")
    tokens = prev_output_tokens.long()
    seen = logits.gather(1, tokens)
    return logits.scatter_(
        1, tokens, torch.where(seen > 0, seen / repetition_penalty, seen * repetition_penalty)
    )


def sample(
    logits: Tensor, top_k: int = 1, top_p: float = 0.0, min_p: float = 0.0, temperature: float = 1.0
) -> Tensor:
    """One token for each row. A top_k of 1 is greedy, and one of 0 sets no limit."""
    if top_k == 1 or temperature == 0:
        return logits.argmax(-1)
    if top_p > 1 or min_p > 1 or temperature < 0:
        raise InvalidError(
            f"top_p and min_p must be at most 1 and temperature at least 0, "
            f"but are {top_p}, {min_p} and {temperature}"
        )
    tokens = None
    if top_k > 0:
        logits, tokens = logits.topk(min(top_k, logits.shape[-1]))
    logits = logits.float() / temperature
    modify_logits_for_top_p_filtering(logits, top_p)
    modify_logits_for_min_p_filtering(logits, min_p)
    choice = torch.multinomial(logits.softmax(-1), 1)
    return (choice if tokens is None else tokens.gather(-1, choice)).squeeze(-1)
