"""Teaches a model to write digits, by REINFORCE: baton samples, PyTorch learns, and the weights go back.

    PYTHONPATH=engine/python python3 launch/examples/rl.py [MODEL]

It needs torch and transformers. The default model is a tiny random one, which learns within seconds.
"""

import argparse
import re
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from baton.trainer import Server

ROOT = Path(__file__).resolve().parents[2]
ROLLOUTS, LENGTH = 32, 12


def connect(process: subprocess.Popen[str]) -> Server:
    assert process.stderr
    for line in process.stderr:
        if ready := re.search(r"ready on (\S+)", line):
            # Unread, its log would fill the pipe.
            threading.Thread(target=process.stderr.read, daemon=True).start()
            return Server(ready[1])
        print(line, end="", file=sys.stderr)
    sys.exit("the server did not start")


def complete(server: Server, prompt: object, **fields: object) -> list[dict[str, Any]]:
    reply = server.post("/v1/completions", prompt=prompt, logprobs=0, return_token_ids=True, **fields)
    return sorted(reply["choices"], key=lambda choice: int(choice["index"]))


def train(server: Server, name: str, steps: int, rate: float) -> None:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    prompt = tokenizer.encode("Count:")
    for step in range(steps):
        server.update(model.state_dict(), version=f"step-{step}")
        rollouts = complete(server, prompt, n=ROLLOUTS, max_tokens=LENGTH, ignore_eos=True, seed=step)
        sequences = [prompt + rollout["token_ids"] for rollout in rollouts]
        sampled = [rollout["logprobs"]["token_logprobs"] for rollout in rollouts]

        # One token at a time from a cache, or all at once as a prompt: the logprobs have the same bits.
        scores = complete(server, sequences, echo=True, max_tokens=0)
        if [score["logprobs"]["token_logprobs"][-LENGTH:] for score in scores] != sampled:
            sys.exit("scoring the rollouts gave other logprobs than sampling them")

        ids = torch.tensor(sequences)
        digits = [[tokenizer.decode(token).isdigit() for token in tokens[-LENGTH:]] for tokens in sequences]
        rewards = torch.tensor(digits).float().mean(dim=1)
        logits = model(ids).logits[:, -LENGTH - 1 : -1]
        logprobs = logits.log_softmax(-1).gather(-1, ids[:, -LENGTH:, None])[..., 0]
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
        optimizer.zero_grad()
        (-(advantages[:, None] * logprobs).mean()).backward()
        optimizer.step()
        gap = (logprobs.detach() - torch.tensor(sampled)).abs().max()
        print(f"step {step:2}: reward {rewards.mean():.2f}; scored alike; torch is within {gap:.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", nargs="?", default=str(ROOT / "tests/fixtures/models/llama"))
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--rate", type=float, default=2e-3, help="a trained model wants about 1e-5")
    parser.add_argument("--baton", default=ROOT / "build/baton")
    args = parser.parse_args()
    flags = "--dynamic-load-weight --load-strategy meta --dtype float32 --generation-config vllm --port 0"
    command = [args.baton, "serve", args.model, *flags.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            train(connect(process), args.model, args.steps, args.rate)
        finally:
            process.terminate()
            process.wait()


if __name__ == "__main__":
    main()
