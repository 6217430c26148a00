"""The files of a corpus: listing them, finding those that records name, and telling their splits."""
