"""The metrics, as functions of references and predictions. Nothing here runs a model."""
