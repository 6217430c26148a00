"""The `polycorpus` command and the training recipes. Their flags are public; their functions are not."""
