"""llama.cpp generates the same tokens on the GPU as on the CPU, from a tiny random model: tokens.py QUANTIZATION..."""

import os
import subprocess
import sys
import tempfile

import gguf
import numpy as np

LAYERS, WIDTH, HIDDEN, HEADS, KV_HEADS, WORDS, GENERATED = 2, 256, 512, 4, 2, 60, 8
# From 9 to 16 tokens: fewer take no kernel for batches, and more take one of cuBLAS's that has no PTX.
PROMPT = "a far gpu"


def write_model(path: str) -> None:
    random, model = np.random.default_rng(1), gguf.GGUFWriter(path, "llama")
    model.add_context_length(256)
    model.add_block_count(LAYERS)
    model.add_embedding_length(WIDTH)
    model.add_feed_forward_length(HIDDEN)
    model.add_head_count(HEADS)
    model.add_head_count_kv(KV_HEADS)
    model.add_layer_norm_rms_eps(1e-5)

    kind = gguf.TokenType
    tokens = [("<unk>", kind.UNKNOWN), ("<s>", kind.CONTROL), ("</s>", kind.CONTROL), ("▁", kind.NORMAL)]
    tokens += [(f"<0x{byte:02X}>", kind.BYTE) for byte in range(256)]
    tokens += [(f"▁w{word}", kind.NORMAL) for word in range(WORDS)]
    model.add_tokenizer_model("llama")
    model.add_token_list([text for text, _ in tokens])
    model.add_token_types([each for _, each in tokens])
    model.add_token_scores([0.0] * len(tokens))

    def matrix(name: str, rows: int, columns: int = WIDTH, gain: float = 1, zero_rows: int = 0) -> None:
        weights = random.normal(0, gain / columns**0.5, (rows, columns)).astype(np.float32)
        weights[:zero_rows] = 0
        model.add_tensor(f"{name}.weight", weights)

    def norm(name: str) -> None:
        model.add_tensor(f"{name}_norm.weight", random.uniform(0.5, 1.5, WIDTH).astype(np.float32))

    matrix("token_embd", len(tokens), gain=WIDTH**0.5)
    matrix("output", len(tokens), zero_rows=len(tokens) - WORDS)  # Only words are ever the likeliest.
    norm("output")
    for layer in range(LAYERS):
        for name in ("attn_q", "attn_output"):
            matrix(f"blk.{layer}.{name}", WIDTH)
        for name in ("attn_k", "attn_v"):
            matrix(f"blk.{layer}.{name}", WIDTH // HEADS * KV_HEADS)
        for name in ("ffn_gate", "ffn_up"):
            matrix(f"blk.{layer}.{name}", HIDDEN)
        matrix(f"blk.{layer}.ffn_down", WIDTH, HIDDEN)
        for name in ("attn", "ffn"):
            norm(f"blk.{layer}.{name}")
    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()


def run(*command: str, **settings: str) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{done.stderr}\n{command[0]} ended with {done.returncode}")
    sys.stderr.writelines(line for line in done.stderr.splitlines(keepends=True) if line.startswith("fargpu"))
    return done


with tempfile.TemporaryDirectory() as folder:
    write_model(f"{folder}/f32.gguf")
    for quantization in sys.argv[1:]:
        run("llama-quantize", f"{folder}/f32.gguf", f"{folder}/model.gguf", quantization, "1", CUDA_VISIBLE_DEVICES="")
        generate = ("llama-simple", "-m", f"{folder}/model.gguf", "-n", str(GENERATED))
        cpu = run(*generate, "-ngl", "0", PROMPT, CUDA_VISIBLE_DEVICES="")
        gpu = run(*generate, "-ngl", "99", PROMPT)
        assert "CUDA0" not in cpu.stderr
        assert (
            f"offloaded {LAYERS + 1}/{LAYERS + 1} layers to GPU" in gpu.stderr and "CUDA0 compute buffer" in gpu.stderr
        )
        words = gpu.stdout.partition(PROMPT)[2].split()
        assert len(words) == GENERATED and len(set(words)) > GENERATED // 2, words
        assert gpu.stdout == cpu.stdout, (gpu.stdout, cpu.stdout)
        print(f"{quantization}:", *words, flush=True)
