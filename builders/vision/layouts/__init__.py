"""The ways in which a vision corpus may be laid out. `Vision.layouts` lists them in order."""
