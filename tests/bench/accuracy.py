"""Measures how far each number format lies from transformers in float32, on any texts.

    PYTHONPATH=tests/e2e python3 tests/bench/accuracy.py MODEL README.md engine/engine.cpp

It needs torch and transformers. A figure is the RMS error of the logprobs of a text's first tokens.
"""

import argparse
import contextlib
import io
import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from outputs import rms_error
from server import Server

FORMATS = ["--quantization=none", "--kv-cache-dtype=int8", "--quantization=wint8", "--quantization=wint4"]


def score_in_transformers(name: str, texts: list[Path], tokens: int) -> list[dict[str, Any]]:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    cases = []
    for path in texts:
        ids = tokenizer(path.read_text()[: 20 * tokens])["input_ids"][:tokens]
        with torch.no_grad():
            logprobs = model(torch.tensor([ids])).logits[0].log_softmax(-1)
        cases.append({"ids": ids, "logprobs": [None, *logprobs[range(len(ids) - 1), ids[1:]].tolist()]})
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("texts", nargs="+", type=Path)
    parser.add_argument("--tokens", type=int, default=768, help="of each text")
    parser.add_argument("--save", type=Path, help="the ids and transformers' logprobs, for judging a peer")
    options = parser.parse_args()
    cases = score_in_transformers(options.model, options.texts, options.tokens)
    if options.save:
        options.save.write_text(json.dumps(cases))
    print("| |", " | ".join(path.name for path in options.texts), "|")
    for flag in FORMATS:
        with Server(options.model, flag) as server, contextlib.redirect_stdout(io.StringIO()):
            errors = [rms_error(server, [case]) for case in cases]
        print(f"| {flag} |", " | ".join(f"{error:.3f}" for error in errors), "|")


if __name__ == "__main__":
    main()
