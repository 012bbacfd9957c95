"""Fine-tunes a pretrained GPT-2 on a text file, and samples from it.

    pip install huggingface_hub tokenizers
    python examples/finetune_gpt2.py book.txt --prompt "Once upon a time"

The weights are those that PyTorch's users download. The whole training step is one graph.
"""

import argparse
import json
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import cotan as ct
import cotan.nn.functional as F
from cotan import nn

MODEL = "distilbert/distilgpt2"
HELD_OUT_SHARE, HELD_OUT_BATCHES = 0.1, 4
TOP_K, TEMPERATURE = 40, 0.8


class Block(nn.Module):
    """Its members have the names that the checkpoint gives them."""

    def __init__(self, width: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
        )

    def forward(self, x: ct.Tensor) -> ct.Tensor:
        parts = self.attn.c_attn(self.ln_1(x)).chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.attn.c_proj(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self, config: dict) -> None:
        super().__init__()
        width, heads, eps = config["n_embd"], config["n_head"], config["layer_norm_epsilon"]
        self.context = config["n_positions"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(self.context, width)
        self.h = nn.Sequential(*(Block(width, heads, eps) for _ in range(config["n_layer"])))
        self.ln_f = nn.LayerNorm(width, eps)

    def forward(self, tokens: ct.Tensor, last_only: bool = False) -> ct.Tensor:
        """For each position of [batch, length], the logits of the token that follows."""
        x = self.h(self.wte(tokens) + self.wpe(ct.arange(tokens.size(1))))
        return F.linear(self.ln_f(x[:, -1] if last_only else x), self.wte.weight)


def pretrained(name: str = MODEL) -> GPT2:
    model = GPT2(json.loads(Path(hf_hub_download(name, "config.json")).read_bytes()))
    saved = ct.load(hf_hub_download(name, "model.safetensors"))
    saved = {key.removeprefix("transformer."): tensor for key, tensor in saved.items()}
    # The file has the blocks' matrices as [inputs, outputs], and a stored mask that is not needed.
    model.load_state_dict(
        {key: saved[key].t() if key.startswith("h.") else saved[key] for key in model.state_dict()}
    )
    return model


def random_batch(tokens: ct.Tensor, batch: int, context: int) -> ct.Tensor:
    starts = ct.randint(len(tokens) - context, (batch, 1))
    return tokens[starts + ct.arange(context + 1)]


def loss_of(model: GPT2, batch: ct.Tensor) -> ct.Tensor:
    return F.cross_entropy(model(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten())


@ct.no_grad()
def mean_loss(model: GPT2, batches: list[ct.Tensor]) -> float:
    return sum(loss_of(model, batch).item() for batch in batches) / len(batches)


def finetune(model: GPT2, tokens: ct.Tensor, options: argparse.Namespace) -> None:
    optimizer = ct.optim.AdamW(model.parameters(), options.lr)

    @ct.compile
    def step(batch: ct.Tensor) -> ct.Tensor:
        optimizer.zero_grad()
        loss = loss_of(model, batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    for count in range(1, options.steps + 1):
        start = time.perf_counter()
        loss = step(random_batch(tokens, options.batch, options.context)).item()
        print(f"step {count}: loss {loss:.3f}, {time.perf_counter() - start:.2f} s", flush=True)


@ct.no_grad()
def sample(model: GPT2, prompt: list[int], count: int) -> list[int]:
    tokens = list(prompt)
    for _ in range(count):
        logits, choices = model(ct.tensor([tokens[-model.context :]]), last_only=True)[0].topk(
            TOP_K
        )
        tokens.append(choices[ct.multinomial((logits / TEMPERATURE).softmax(0), 1)].item())
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a file of UTF-8 text")
    parser.add_argument("--model", default=MODEL, help="a GPT-2 on the Hugging Face Hub")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--context", type=int, default=128, help="the tokens in each sequence")
    parser.add_argument("--lr", type=float, default=5e-5)
    parser.add_argument("--prompt", default="", help="how the sample starts")
    parser.add_argument("--length", type=int, default=60, help="the tokens to sample")
    options = parser.parse_args()
    try:
        text = options.text.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text}: {error}")

    tokenizer = Tokenizer.from_file(hf_hub_download(options.model, "tokenizer.json"))
    tokens = ct.tensor(tokenizer.encode(text).ids)
    kept = max(int(HELD_OUT_SHARE * len(tokens)), options.context + 1)
    if len(tokens) < 2 * kept:
        parser.error(f"the text has {len(tokens)} tokens, but this --context needs {2 * kept}")
    model = pretrained(options.model)
    if options.batch < 1 or not 1 <= options.context <= model.context:
        parser.error(f"--batch must be positive, and --context from 1 to {model.context}")

    ct.manual_seed(0)
    shape = options.batch, options.context
    held_out = [random_batch(tokens[-kept:], *shape) for _ in range(HELD_OUT_BATCHES)]
    print(f"held-out loss before: {mean_loss(model, held_out):.3f}")
    finetune(model, tokens[:-kept], options)
    print(f"held-out loss after: {mean_loss(model, held_out):.3f}")
    prompt = tokenizer.encode(options.prompt or "<|endoftext|>").ids
    print(tokenizer.decode(sample(model, prompt, options.length)))


if __name__ == "__main__":
    main()
