"""`polycorpus.dataloader`: ranks and exact resume, for loops other than `Trainer`."""
