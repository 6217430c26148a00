from support.speech_recognition import stage_docs  # noqa: F401
