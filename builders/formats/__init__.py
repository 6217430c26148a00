"""Tables, JSON, archives, compressed files and downloads, for every builder."""
