"""Embeds sentences with an unmodified all-MiniLM-L6-v2 in bf16, and compares with eager in fp32."""

import argparse

import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

BATCHES = [
    ["A compiler turns a graph into kernels.", "Rain is likely after noon.", "Yes."],
    ["The committee put off its vote until the engineers had explained why the bridge hums in a west wind.", "Tea?"],
    [
        "Sourdough needs flour, water, salt and patience.",
        "She sold the boat and bought a telescope, which she has not stopped talking about since the night it arrived.",
        "Padding must not change what a sentence means.",
        "Trains leave on the hour.",
        "No.",
    ],
    [
        " ".join(["The river bends twice before the mill, and the path follows it as far as the weir."] * 9),
        "Short.",
        "A line of middling length.",
        "Two words.",
    ],
]


def embed(model, tokens):
    hidden, mask = model(**tokens).last_hidden_state.float(), tokens["attention_mask"][..., None]
    return F.normalize((hidden * mask).sum(1) / mask.sum(1))


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name or a folder")
    name, device = parser.parse_args().model, "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(name)
    exact, half = (AutoModel.from_pretrained(name, dtype=dtype).to(device) for dtype in (torch.float32, torch.bfloat16))
    compiled = torch.compile(half, backend="cudnnc", fullgraph=True, options={"strict": True})
    print("running on", torch.cuda.get_device_name() if device == "cuda" else "the reference executor")
    for sentences in BATCHES:
        tokens = tokenizer(sentences, padding=True, return_tensors="pt").to(device)
        worst = (embed(compiled, tokens) * embed(exact, tokens)).sum(1).min().item()
        print(f"batch of {tuple(tokens['input_ids'].shape)}: lowest cosine similarity {worst:.6f}")
        assert worst >= 0.999


if __name__ == "__main__":
    main()
