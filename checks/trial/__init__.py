"""Running the user's model and leaving it as it was. This package imports only from core, so any layer may use it."""
