"""Private: model adapters, losses and callbacks. Import them from `polycorpus`."""
