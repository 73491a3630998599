"""Tiny models that see or hear, with random weights."""

import torch
import transformers

from tests.backends.tiny_models import END, LLAMA, byte_tokenizer

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% for part in m.content %}{{ 'IMAGE' if part.type == 'image' else part.text }}{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
"""It shows nothing of a content that is a string."""
TEXT = LLAMA | {"vocab_size": 270, "head_dim": 8, "eos_token_id": END, "bos_token_id": 256, "pad_token_id": 0}
VISION = {
    "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2,
    "image_size": 32, "patch_size": 8,
}  # fmt: skip


def _tokenizer(**tokens):
    tokenizer = byte_tokenizer(None)
    tokenizer.add_special_tokens({"extra_special_tokens": list(tokens.values())})
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, eos_token="<|im_end|>", extra_special_tokens=tokens
    )


def _idefics3():
    images = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 64}, max_image_size={"longest_edge": 32}
    )
    processor = transformers.Idefics3Processor(images, _tokenizer(image_token="<image>"), image_seq_len=4)
    return processor, {
        "text_config": TEXT | {"model_type": "llama"},
        "vision_config": VISION,
        "scale_factor": 2,
    }


def _llava():
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    processor = transformers.LlavaProcessor(
        images, _tokenizer(image_token="<image>"), 8, "default", num_additional_image_tokens=1
    )
    return processor, {"text_config": TEXT, "vision_config": VISION}


def _gemma3():
    images = transformers.Gemma3ImageProcessorPil(size={"height": 32, "width": 32})
    tokenizer = _tokenizer(image_token="<soft>", boi_token="<begin>", eoi_token="<end>")
    processor = transformers.Gemma3Processor(images, tokenizer, image_seq_length=4)
    return processor, {"text_config": TEXT, "vision_config": VISION, "mm_tokens_per_image": 4}


SEEING = {"idefics3": _idefics3, "llava": _llava, "gemma3": _gemma3}


def _saved(auto_class, config, folder):
    torch.manual_seed(0)
    model = auto_class.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.25 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


def save_seeing(kind, folder):
    processor, options = SEEING[kind]()
    processor.chat_template = TEMPLATE.replace("IMAGE", processor.image_token)
    processor.save_pretrained(folder)
    config = transformers.AutoConfig.for_model(kind, **options)
    config.image_token_id = processor.tokenizer.image_token_id
    return _saved(transformers.AutoModelForImageTextToText, config, folder), processor


def save_hearing(folder):
    """A Whisper with two languages. Its window is 3 seconds."""
    names = ("startoftranscript", "startofprev", "en", "de", "transcribe", "notimestamps")
    tokenizer = byte_tokenizer(None)
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{name}|>" for name in names]})
    tokenizer.save_pretrained(folder)
    (extractor := transformers.WhisperFeatureExtractor(chunk_length=3)).save_pretrained(folder)
    shape = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 16}.items()
    }
    config = transformers.WhisperConfig(
        **shape, vocab_size=270, d_model=16, max_source_positions=150, decoder_start_token_id=258,
        eos_token_id=END, bos_token_id=END, pad_token_id=END,
    )  # fmt: skip
    model = _saved(transformers.AutoModelForSpeechSeq2Seq, config, folder)
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=258,
        eos_token_id=END,
        is_multilingual=True,
        lang_to_id={"<|en|>": 260, "<|de|>": 261},
    )
    model.generation_config.save_pretrained(folder)
    return model, extractor, tokenizer
