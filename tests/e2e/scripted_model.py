"""A checkpoint that says what it is told to: a Llama whose next token follows from the last alone.

Its template ends a prompt with the cue <|TEXT|>, where TEXT is the last message's, and the model then recites
that cue's script. Where a grammar takes it off the script, it ends strings, objects and its turn when it can.
"""

import json
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from checkpoints import MODELS, Tensor, copy_model, write_safetensors

EOS = 2
THINK, END_THINK = "<think>", "</think>"  # special tokens, which a script may also spell out
TEMPLATE = """
{%- if tools %}<|im_start|>system {{ tools | tojson }}<|im_end|>{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }} {% if message.reasoning_content -%}
  <think>{{ message.reasoning_content }}</think>
  {%- endif %}{{ message.content }}
  {%- for call in message.tool_calls or [] -%}
    <tool_call>{{ {"name": call.function.name, "arguments": call.function.arguments} | tojson }}</tool_call>
  {%- endfor %}<|im_end|>
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
  {%- if messages[-1].content == "ponder" %}<think>{% else %}<|{{ messages[-1].content }}|>{% endif %}
{%- endif %}"""


def spell(data: bytes) -> str:
    """In the alphabet of byte-level vocabularies."""
    hidden = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    return "".join(chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in data)


def new_pieces(text: str, vocabulary: dict[str, int]) -> list[int]:
    """Cuts text into short tokens that nothing else uses, without regard to tags or characters."""
    rest, pieces = spell(text.encode()), list[str]()
    while rest:
        unused = (size for size in range(3, len(rest) + 1) if rest[:size] not in {*vocabulary, *pieces})
        if size := next(unused, 0):
            pieces.append(rest[:size])
            rest = rest[size:]
        else:
            pieces[-1], rest = pieces[-1] + rest, ""
    assert len({*pieces} - vocabulary.keys()) == len(pieces), text
    vocabulary |= {piece: len(vocabulary) + index for index, piece in enumerate(pieces)}
    return [vocabulary[piece] for piece in pieces]


def matrix(rows: int, columns: int, entries: Mapping[tuple[int, int], float]) -> Tensor:
    data = bytearray(4 * rows * columns)
    for (row, column), value in entries.items():
        struct.pack_into("<f", data, 4 * (row * columns + column), value)
    return Tensor("F32", [rows, columns], bytes(data))


def weights(successors: Mapping[int, int], vocabulary: Mapping[str, int], width: int) -> dict[str, Tensor]:
    """The layer adds nothing. Each token of a script has a dimension of its own, and the others share one."""
    dimension = {token: index for index, token in enumerate(successors, 1)}
    habits = {EOS: 0.6, vocabulary['"']: 0.5, vocabulary["}"]: 0.4, vocabulary["]"]: 0.3}
    head = {(token, column): score for token, score in habits.items() for column in range(width)}
    head |= {(after, dimension[token]): 2.0 for token, after in successors.items()}
    size = len(vocabulary)
    ones = Tensor("F32", [width], struct.pack("<f", 1) * width)
    layer = {f"{name}_layernorm": ones for name in ("input", "post_attention")}
    for name in "self_attn.q", "self_attn.k", "self_attn.v", "mlp.gate", "mlp.up":
        layer[f"{name}_proj"] = matrix(16, width, {})
    for name in "self_attn.o", "mlp.down":
        layer[f"{name}_proj"] = matrix(width, 16, {})
    return {
        "model.embed_tokens.weight": matrix(size, width, {(t, dimension.get(t, 0)): 1 for t in range(size)}),
        "model.norm.weight": ones,
        "lm_head.weight": matrix(size, width, head),
        **{f"model.layers.0.{name}.weight": tensor for name, tensor in layer.items()},
    }


def scripted_model(parent: Path, scripts: Mapping[str, str | Sequence[str]]) -> Path:
    """A script is text, or a list of texts and special tokens. After the cue `ponder` comes THINK's."""
    tokenizer = json.loads((MODELS / "llama/tokenizer.json").read_text())
    vocabulary, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
    cues = {name: THINK if name == "ponder" else f"<|{name}|>" for name in scripts}
    for text in *cues.values(), END_THINK:
        added.append({**added[0], "id": vocabulary.setdefault(text, len(vocabulary)), "content": text})
    successors: dict[int, int] = {}
    for name, script in scripts.items():
        tokens = [vocabulary[cues[name]]]
        for part in [script] if isinstance(script, str) else script:
            tokens += [vocabulary[part]] if part == END_THINK else new_pieces(part, vocabulary)
        successors |= zip(tokens, [*tokens[1:], EOS], strict=True)

    width = len(successors) // 16 * 16 + 16
    sizes = {"hidden_size": width, "intermediate_size": 16, "vocab_size": len(vocabulary)}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    others = {"dtype": "float32", "tie_word_embeddings": False, "max_position_embeddings": 8192}
    files: dict[str, str | Mapping[str, object]] = {
        "tokenizer.json": json.dumps(tokenizer),
        "chat_template.jinja": TEMPLATE,
        "generation_config.json": {"temperature": 0},
    }
    folder = copy_model("llama", parent, config={**sizes, **counts, **others}, files=files)
    write_safetensors(folder / "model.safetensors", weights(successors, vocabulary, width))
    return folder
