"""Ten architectures from transformers, built small from their configs, with the inputs that their users give."""

import torch
import transformers as hf

_TEXT = {"vocab_size": 1000, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
_GROUPED = _TEXT | {"num_attention_heads": 4, "num_key_value_heads": 2}
_BOTH_SIDES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 64))
}
_TOKENS = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1)


def ids(length=6):
    return torch.arange(2, 2 + 2 * length).view(2, length)


def text():
    return {"input_ids": ids(), "attention_mask": torch.tensor([[1, 1, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1]])}


def wave(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def decoding():
    """One more token, after five that are in the cache."""
    cache = hf.DynamicCache()
    for layer in range(2):
        cache.update(wave(2, 2, 5, 8), wave(2, 2, 5, 8).cos(), layer)
    return {"input_ids": ids(1), "past_key_values": cache}


# name: what makes the model, and what makes its inputs
ARCHITECTURES = {
    "llama": (lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**_GROUPED)), text),
    "qwen3": (lambda: hf.Qwen3ForCausalLM(hf.Qwen3Config(**_GROUPED, head_dim=8)), decoding),
    "mixtral": (lambda: hf.MixtralForCausalLM(hf.MixtralConfig(**_GROUPED, num_local_experts=4)), lambda: (ids(),)),
    "gemma2": (lambda: hf.Gemma2ForCausalLM(hf.Gemma2Config(**_GROUPED, head_dim=8)).bfloat16(), text),
    "gpt2": (lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=32, n_layer=2, n_head=4)), lambda: (ids(),)),
    "bert": (lambda: hf.BertModel(hf.BertConfig(**_TEXT, num_attention_heads=4)), text),
    "t5": (
        lambda: hf.T5ForConditionalGeneration(
            hf.T5Config(vocab_size=1000, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4)
        ),
        lambda: {"input_ids": ids(), "decoder_input_ids": ids(3)},
    ),
    "vit": (
        lambda: hf.ViTModel(hf.ViTConfig(**_TEXT, num_attention_heads=4, image_size=16, patch_size=8)),
        lambda: (wave(2, 3, 16, 16),),
    ),
    "whisper": (
        lambda: hf.WhisperForConditionalGeneration(
            hf.WhisperConfig(
                vocab_size=1000, d_model=32, num_mel_bins=8, max_source_positions=10, **_BOTH_SIDES, **_TOKENS
            )
        ),
        lambda: {"input_features": wave(2, 8, 20), "decoder_input_ids": ids(3)},
    ),
    "wav2vec2": (
        lambda: hf.Wav2Vec2Model(
            hf.Wav2Vec2Config(
                **_TEXT,
                num_attention_heads=4,
                conv_dim=(16, 16),
                conv_stride=(4, 2),
                conv_kernel=(8, 3),
                num_conv_pos_embeddings=4,
                num_conv_pos_embedding_groups=2,
            )
        ),
        lambda: (wave(2, 80),),
    ),
}


def built(name):
    make, inputs = ARCHITECTURES[name]
    torch.manual_seed(0)
    return make().eval(), inputs
