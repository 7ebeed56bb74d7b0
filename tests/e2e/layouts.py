"""Rewrites a copy of an ERNIE checkpoint, dense or with experts, from the -PT layout to the -Paddle one.

It is the inverse of the publisher's converter, tools/paddle2torch in PaddlePaddle/ERNIE.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from checkpoints import ABSENT, Tensor, edit_json, edit_tensors

FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "up_gate_proj": ["gate_proj", "up_proj"]}


def transposed(matrix: Tensor) -> Tensor:
    rows, columns = matrix.shape
    data = memoryview(matrix.data)
    elements = data.cast("I") if matrix.dtype == "F32" else data.cast("H")
    return Tensor(
        matrix.dtype, [columns, rows], b"".join(bytes(elements[i::columns]) for i in range(columns))
    )


def joined(parts: Sequence[Tensor]) -> Tensor:
    shape = [sum(part.shape[0] for part in parts), *parts[0].shape[1:]]
    return Tensor(parts[0].dtype, shape, b"".join(part.data for part in parts))


def fuse(tensors: dict[str, Tensor]) -> None:
    for whole, parts in FUSED.items():
        for name in [name for name in tensors if f".{parts[0]}." in name]:
            pieces = [tensors.pop(name.replace(parts[0], part)) for part in parts]
            tensors[name.replace(parts[0], whole)] = joined(pieces)


def to_paddle(folder: Path, fused: bool = True) -> Path:
    config = json.loads((folder / "config.json").read_text())
    with edit_tensors(folder) as tensors:
        if fused:
            fuse(tensors)
        for name in list(tensors):
            tensor = tensors.pop(name)
            linear = (
                ".layers." in name
                or ".mtp_" in name
                or (name == "lm_head.weight" and not config["tie_word_embeddings"])
            )
            if linear and name.endswith(".weight") and len(tensor.shape) == 2:
                tensor = transposed(tensor)
            if tensor.dtype == "BF16":
                tensor = replace(tensor, dtype="U16")
            tensors[name.replace("model.", "ernie.")] = tensor
    names = [name.replace("Ernie4_5For", "Ernie4_5_For") for name in config["architectures"]]
    edit_json(folder / "config.json", {"architectures": names, "transformers_version": ABSENT})
    return folder
