"""Small models and batches, which are the same in every process."""

import copy

import strew
import torch
import transformers as hf
from processes import fast_links

hf.logging.set_verbosity_error()
hf.AutoModelForCausalLM, hf.LlamaForCausalLM  # noqa: B018, which imports them before any fork.
SIZES = {
    "vocab_size": 61,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
EXTRAS = {
    "gpt2": {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0},
    "gemma3_text": {"sliding_window": 4},
    "opt": {"dropout": 0.0, "ffn_dim": 48, "word_embed_proj_dim": 32},
    "mixtral": {"num_local_experts": 4},
}


def decoder(kind="llama", **changes):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(kind, **SIZES | EXTRAS.get(kind, {}) | changes)
    return hf.AutoModelForCausalLM.from_config(config)


def batch(seed=0, rows=4, length=10):
    """Rows of unequal length, so that a mean of the ranks' means would be wrong."""
    random = torch.Generator().manual_seed(seed)
    tokens = torch.randint(1, 61, (rows, length), generator=random)
    mask = torch.arange(length) < torch.randint(3, length + 1, (rows, 1), generator=random)
    labels = tokens.masked_fill(~mask, -100)
    return {
        "input_ids": tokens,
        "attention_mask": mask.long(),
        "labels": labels,
        "use_cache": False,
    }


def prompts(rows, length):
    """Padded on the left."""
    tokens = torch.randint(1, 61, (rows, length), generator=torch.Generator().manual_seed(length))
    mask = torch.arange(length) >= torch.arange(rows)[:, None]
    return {"input_ids": tokens * mask, "attention_mask": mask.long()}


def sharded(model, mesh, *args, **options):
    """A parallelized copy."""
    options = {"auto": True, "hardware": fast_links()} | options
    return strew.parallelize(copy.deepcopy(model), *args, mesh=mesh, **options)


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def assert_close(actual, expected, tolerance=1e-4):
    bound = tolerance * max(float(expected.detach().abs().max()), 1e-3)
    torch.testing.assert_close(whole(actual) + 0, expected, atol=bound, rtol=0)


def assert_same_gradients(model, reference, tolerance=1e-4):
    for (name, ours), theirs in zip(model.named_parameters(), reference.parameters(), strict=True):
        assert (ours.grad is None) == (theirs.grad is None), name
        if ours.grad is not None:
            assert ours.grad.placements == ours.placements, name
            assert_close(ours.grad, theirs.grad, tolerance)


class Function(torch.nn.Module):
    """`function` gets this module, which has a layer `linear`, and the inputs."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in ({"linear": torch.nn.Linear(8, 6)} | layers).items():
            self.add_module(name, layer)

    def forward(self, *inputs):
        return self.function(self, *inputs)
