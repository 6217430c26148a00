"""What a transcript may hold: only what is said in its clip."""
