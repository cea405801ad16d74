"""Runs llama.cpp's server, which is the first argument, on a tiny model with random weights.

The answers mean nothing, but the server does all that it does for a real model, with no download.
"""

import os
import string
import sys

import gguf
import numpy as np

WIDTH, HEADS, HIDDEN = 32, 2, 64
SPECIAL = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
LETTERS = ["\N{LOWER ONE EIGHTH BLOCK}", *string.ascii_lowercase]


def write_model(path: str) -> None:
    tokens, kind = SPECIAL + BYTES + LETTERS, gguf.TokenType
    kinds = [kind.UNKNOWN, kind.CONTROL, kind.CONTROL]
    model = gguf.GGUFWriter(path, "llama")
    model.add_context_length(4096)
    model.add_embedding_length(WIDTH)
    model.add_block_count(1)
    model.add_feed_forward_length(HIDDEN)
    model.add_head_count(HEADS)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("llama")
    model.add_token_list(tokens)
    model.add_token_types(kinds + [kind.BYTE] * len(BYTES) + [kind.NORMAL] * len(LETTERS))
    shapes = {
        **dict.fromkeys(["token_embd", "output"], (len(tokens), WIDTH)),
        **dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (WIDTH,)),
        **{f"blk.0.attn_{it}": (WIDTH, WIDTH) for it in ("q", "k", "v", "output")},
        **dict.fromkeys(["blk.0.ffn_gate", "blk.0.ffn_up"], (HIDDEN, WIDTH)),
        "blk.0.ffn_down": (WIDTH, HIDDEN),
    }
    random = np.random.default_rng(1)
    for name, shape in shapes.items():
        model.add_tensor(f"{name}.weight", random.normal(0, 0.1, shape).astype(np.float32))
    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()


server, path, *flags = sys.argv[1:]
write_model(path)
os.execv(server, [server, "--model", path, "--chat-template", "chatml", *flags])
