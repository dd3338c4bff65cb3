"""Unmodified `transformers` models, with strict on. Without a GPU, the ResNet is narrow and the BERT shallow."""

import copy
import warnings
from collections import Counter

import pytest
import torch
import transformers
from suite.cases import channels_last, rand
from suite.contract import assert_meets_contract
from torch.utils._pytree import tree_map_only

from cudnnc.frontends import fx
from cudnnc.runtime.errors import DeclinedWarning


def randomised(model):
    """Fresh biases are 0 and gains 1, which would hide a dropped operand."""
    for vector in model.state_dict().values():
        if vector.ndim == 1 and vector.is_floating_point():
            vector += 0.1 * torch.randn_like(vector)
    return model.eval()


def check(model, batches, options, device):
    model = model.to(device)
    wide, compiled = (
        copy.deepcopy(model).double(),
        torch.compile(model, backend="cudnnc", fullgraph=True, options=options),
    )
    for batch in batches:
        batch = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), batch)
        widened = tree_map_only(torch.Tensor, lambda t: t.double() if t.is_floating_point() else t, batch)
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("error", DeclinedWarning)
            assert_meets_contract(compiled(**batch), model(**batch), wide(**widened))


def minilm(layers):
    sizes = {"hidden_size": 384, "num_attention_heads": 12, "intermediate_size": 1536, "vocab_size": 1000}
    return randomised(transformers.BertModel(transformers.BertConfig(num_hidden_layers=layers, **sizes))).bfloat16()


def sentences(*lengths):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return {"input_ids": torch.randint(1000, mask.shape) * mask, "attention_mask": mask.long()}


def test_bert_at_several_lengths(options, device):
    check(minilm(2), [sentences(9, 4, 1), sentences(30, 17), sentences(5, 70, 33, 64)], options, device)


def test_bert_runs_its_linear_layers_and_its_attention_on_our_kernels():
    dispatches = fx.explain(minilm(2), example_kwargs=sentences(9, 4), strict=True).dispatches
    assert Counter(d.template or d.engine for d in dispatches if "matmul" in d.name) == {"gemm": 9}
    assert [d.template for d in dispatches if "sdpa" in d.name] == ["attention"] * 2


@pytest.mark.parametrize("layout", ["channels_last", "channels_first"])
def test_resnet50(layout, options, device):
    narrow = {} if options["build"] else {"embedding_size": 8, "hidden_sizes": [32, 32, 64, 64]}
    model = randomised(transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000, **narrow)))
    images = rand(2, 3, *[224 if options["build"] else 64] * 2)
    if layout == "channels_last":
        model, images = model.to(memory_format=torch.channels_last), channels_last(images)
    check(model.bfloat16(), [{"pixel_values": images}], options, device)


@torch.no_grad()
def test_t5_with_every_size_symbolic():
    """Its many sizes that cannot be compared all meet in the arena's offsets."""
    config = transformers.T5Config(vocab_size=64, d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4)
    model, batch = transformers.T5Model(config).eval(), sentences(9, 4, 7)
    inputs = {
        "input_ids": batch["input_ids"] % 64,
        "decoder_input_ids": batch["input_ids"][:, :5] % 64,
        "use_cache": False,
    }
    compiled = torch.compile(model, backend="cudnnc", dynamic=True, options={"build": False})
    torch.testing.assert_close(
        compiled(**inputs).last_hidden_state, model(**inputs).last_hidden_state, atol=1e-4, rtol=1e-4
    )
