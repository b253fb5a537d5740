"""Runs small transformers models, with the drop-ins or on their plain PyTorch path."""

import importlib
import inspect

import torch

SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.2,
}


def prefill(model, tokens):
    model.zero_grad()
    output = model(tokens, labels=tokens, use_cache=False)
    output.loss.backward()
    return output.logits, {name: parameter.grad.clone() for name, parameter in model.named_parameters()}


def decode(model, tokens, prompt=6):
    output = model(tokens[:, :prompt], use_cache=True)
    logits = [output.logits]
    for token in tokens[:, prompt:].split(1, 1):
        output = model(token, past_key_values=output.past_key_values, use_cache=True)
        logits.append(output.logits)
    return torch.cat(logits, 1)


def take_the_plain_path(model, monkeypatch):
    module = importlib.import_module(type(model).__module__)
    for name, value in vars(module).items():
        if inspect.isfunction(value) and name.startswith(("causal_conv1d_", "mamba", "torch_")):
            monkeypatch.setattr(module, name, inspect.unwrap(value))
    for layer in model.modules():
        if hasattr(layer, "chunk_gated_delta_rule"):  # transformers 4.57 chooses as it builds the layer
            layer.causal_conv1d_fn, layer.causal_conv1d_update = None, module.torch_causal_conv1d_update
            layer.chunk_gated_delta_rule = module.torch_chunk_gated_delta_rule
            layer.recurrent_gated_delta_rule = module.torch_recurrent_gated_delta_rule
            plain_norm = module.Qwen3NextRMSNormGated(layer.head_v_dim, layer.layer_norm_epsilon)
            plain_norm.weight, layer.norm = layer.norm.weight, plain_norm
