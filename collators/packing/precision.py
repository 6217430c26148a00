"""Running a float32 model whose attention kernel takes 16 bits only, as flash attention does."""

import torch


def mixed_precision(device: torch.device) -> torch.autocast:
    """Return the autocast that is in force, or else the one that such a model would be trained under."""
    dtype = torch.bfloat16
    if torch.is_autocast_enabled(device.type):
        dtype = torch.get_autocast_dtype(device.type)
    elif device.type == "cuda" and torch.cuda.is_available() and not torch.cuda.is_bf16_supported():
        dtype = torch.float16
    return torch.autocast(device.type, dtype, cache_enabled=False)


def has_flash_attention(model: torch.nn.Module) -> bool:
    """Return whether the attention over the model's tokens is a flash kernel, which takes no 4-D mask."""
    config = getattr(model, "config", None)
    config = config.get_text_config() if hasattr(config, "get_text_config") else config  # type: ignore[union-attr]
    return "flash" in str(getattr(config, "_attn_implementation", ""))
