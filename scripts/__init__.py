"""The `polycorpus` command: argument parsing only. Its flags are public; its functions are not."""
