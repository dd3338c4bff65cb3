"""What `recognise-attention` makes of each spelling and of real models, and that the numbers stay."""

import copy

import pytest
import torch
import transformers
from suite.attention_by_hand import INF, SPELLINGS, behind, scores, with_sinks
from suite.cases import BF16, rand
from suite.contract import assert_meets_contract, exact, on
from xdsl.context import Context

from cudnnc.dialects import cudnn, legality
from cudnnc.frontends.fx import api
from cudnnc.lowering import pipeline, reference


class Recognised:
    """A program after the pass, which runs on the reference executor."""

    def __init__(self, function, *examples):
        flat = api._flatten(function, examples)
        self.take(flat.inference_graph(), lambda inputs: flat.arguments(inputs, {}))

    def take(self, imported, arguments_of):
        self.module, self.constants, self.arguments_of = imported.module, imported.constants, arguments_of
        for step in pipeline.passes_to_dispatches(pipeline.Options("sm90")):
            step.apply(Context(), self.module)
            if step.name == "recognise-attention":
                break
        legality.verify(self.module)
        self.block = cudnn.function_of(self.module).block

    @property
    def attentions(self):
        return [op for op in self.block.ops if isinstance(op, cudnn.SdpaOp)]

    def __call__(self, *inputs):
        return reference.run(self.module, [*self.arguments_of(inputs), *self.constants])


def described(op, with_sizes=True):
    """Leaves out what most spellings share: a scale of 0.25, a key head for each head, and NaN for an empty row."""
    tensors, parts = op.tensors, ["x".join(map(str, op.score_shape))] * with_sizes
    parts += [f"kv={tensors['k'].shape[1]}"] * (tensors["k"].shape[1] != op.score_shape[1])
    parts += [f"scale={op.scale:.3g}"] * (op.scale != 0.25)
    parts += [f"region({' '.join(s.mode for s in r.ops if isinstance(s, cudnn.PointwiseOp))})" for r in op.regions]
    parts += [f"{port}{list(tensors[port].shape)}".replace(" ", "") for port in ("bias", "mask") if port in tensors]
    parts += [f"fill={op.fill:.3g}"] * (op.fill != -INF) + ["sink"] * ("sink" in tensors)
    parts += [f"{side}={op.params[side]}" for side in ("left", "right") if side in op.params]
    return " ".join(parts + ["end"] * (op.anchor == "end") + ["safe"] * op.safe)


def check(program, function, inputs):
    assert_meets_contract(program(*inputs), function(*inputs), exact(function, on("cpu", inputs, torch.float64)))


@pytest.mark.parametrize("name", SPELLINGS)
def test_spelling(name):
    spelling = SPELLINGS[name]
    inputs = spelling.inputs()
    program = Recognised(spelling.function, *inputs)
    assert [*map(described, program.attentions)] == [*filter(None, [spelling.expected])]
    check(program, spelling.function, inputs)


def test_repeated_heads_and_transposed_keys_leave_no_view():
    spelling = SPELLINGS["repeat_interleave"]
    program = Recognised(spelling.function, *spelling.inputs())
    assert tuple(program.attentions[0].operands) == tuple(program.block.args)


def test_symbolic_sizes():
    class Cached(torch.nn.Module):
        def forward(self, q, k, v, old_k, old_v, sinks):
            k, v = (torch.cat(parts, 2).repeat_interleave(2, 1) for parts in ((old_k, k), (old_v, v)))
            s = scores(q.flip(3), k)
            return with_sinks(q, k, v, sinks), (-s).masked_fill(behind(s) < 0, -1e9).softmax(-1) @ v

    def inputs(batch, new, old):
        lengths = [(4, new), (2, new), (2, new), (2, old), (2, old)]
        return (*(rand(batch, heads, length, 16) for heads, length in lengths), rand(4, 1, 1))

    batch, new, old = torch.export.dims("batch", "new", "old", max=4096)
    sizes = [{0: batch, 2: length} for length in (new, new, new, old, old)]
    program = Recognised(torch.export.export(Cached(), inputs(3, 5, 7), dynamic_shapes=[*sizes, None]))
    assert [described(op, with_sizes=False) for op in program.attentions] == [
        "kv=2 sink left=3 right=0 end",
        "kv=2 region(neg) right=0 end",
    ]
    for given in (inputs(3, 5, 7), inputs(2, 9, 2)):
        check(program, Cached(), given)


LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = LAYERS | {"num_key_value_heads": 1, "head_dim": 16, "vocab_size": 64, "pad_token_id": 0}
IDS, PADDING = torch.arange(24).view(2, 12), (torch.arange(12) >= torch.tensor([[0], [5]])).long()
TEXT = {"input_ids": IDS, "use_cache": False}
PADDED = "mask[2,1,1,12] fill=-3.39e+38"
MODELS = {
    "Llama": (DECODER, TEXT, ["kv=1 right=0 safe"], ["kv=1 right=0"]),
    "Llama-padded": (
        DECODER,
        TEXT | {"attention_mask": PADDING},
        ["kv=1 mask[2,1,1,12] right=0 safe"],
        ["kv=1 mask[2,1,12,12] fill=-3.39e+38"],
    ),
    "Gemma2": (
        DECODER | {"sliding_window": 4, "query_pre_attn_scalar": 16},
        TEXT,
        None,
        ["kv=1 scale=0.005 region(tanh mul) left=3 right=0"],
    ),
    "GptOss": (
        DECODER | {"sliding_window": 4, "num_local_experts": 2, "num_experts_per_tok": 2},
        TEXT,
        None,
        ["kv=1 sink left=3 right=0"],
    ),
    "GPT2": (LAYERS | {"vocab_size": 64, "bos_token_id": 0, "eos_token_id": 0}, TEXT, ["right=0 safe"], ["right=0"]),
    "Bert": (
        LAYERS | {"vocab_size": 64},
        {"input_ids": IDS, "attention_mask": PADDING},
        ["mask[2,1,1,12] safe"],
        [PADDED],
    ),
    "T5Encoder": (
        {"vocab_size": 64, "d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2},
        {"input_ids": IDS, "attention_mask": PADDING},
        [f"scale=1 bias[1,2,12,12] {PADDED} safe"],
        ["scale=1 region(add) bias[2,1,12,12]"],
    ),
    "ViT": (LAYERS | {"image_size": 8, "patch_size": 4}, {"pixel_values": rand(2, 3, 8, 8)}, ["safe"], [""]),
    "Whisper": (
        {"d_model": 32, "encoder_layers": 1, "encoder_attention_heads": 2, "encoder_ffn_dim": 32}
        | {"num_mel_bins": 8, "max_source_positions": 12},
        {"input_features": rand(2, 8, 24)},
        ["scale=1 safe"],
        [""],
    ),
}
"""Settings, inputs, and the attentions under "sdpa", unless the model refuses that, and under "eager"."""


class HiddenStates(torch.nn.Module):
    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).last_hidden_state


def built(family, settings, implementation):
    kinds = {"Whisper": transformers.models.whisper.modeling_whisper.WhisperEncoder}
    kind = kinds.get(family) or getattr(transformers, f"{family}Model")
    return kind._from_config(kind.config_class(**settings), dtype=BF16, attn_implementation=implementation).eval()


@pytest.mark.parametrize(
    ("name", "implementation"),
    [(name, each) for name in MODELS for each in ("sdpa", "eager") if each == "eager" or MODELS[name][2]],
)
@torch.no_grad()
def test_model(name, implementation):
    settings, batch, *expected = MODELS[name]
    model, inputs = HiddenStates(built(name.split("-")[0], settings, implementation), batch), tuple(batch.values())
    program = Recognised(model, *inputs)
    assert [described(op, with_sizes=False) for op in program.attentions] == expected[implementation == "eager"]
    wide = copy.deepcopy(model).float()(*on("cpu", inputs, torch.float32))  # in f64, HF's lowest value overflows
    assert_meets_contract(program(*inputs), model(*inputs), wide)
