"""The latents builder and its format readers."""
