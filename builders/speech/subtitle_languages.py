"""Choosing among a recording's subtitles by their language."""

from dataclasses import dataclass

from polycorpus.builders.corpus.file import File
from polycorpus.builders.speech.pairs import Sidecar
from polycorpus.errors import BadRecord
from polycorpus.rows.languages import language_code


@dataclass(frozen=True)
class SubtitleLanguages:
    """A tag such as that of talk.en.srt names the language of the text, which need not be the spoken one."""

    stated: str = ""  # the builder's `language`
    of_processor: str = ""  # for the rows that name none, so a recording's only tag wins over it
    translates: bool = False  # whether the processor wants English translations
    suffix: str = ""  # the builder's `transcript_suffix`

    def choose(self, sidecars: list[Sidecar], audio: File) -> list[Sidecar]:
        """Return the transcripts to read, each with the language that is spoken."""
        suffix = "." + self.suffix.lower().lstrip(".")
        sidecars = [each for each in sidecars if _ends_with(each, suffix)] or sidecars
        if any(_ends_with(each, ".transcript.vtt") for each in sidecars):  # Zoom's live captions are its rough draft
            sidecars = [each for each in sidecars if not _ends_with(each, ".cc.vtt")]
        tags = sorted({each.language for each in sidecars} - {""})
        if not tags:
            return sidecars
        spoken = self.stated or self.of_processor
        if self.translates:
            return _translations(sidecars, tags, spoken, audio)
        codes = set(map(language_code, tags))
        if len(codes) == 1 and (not self.stated or language_code(self.stated) in codes):
            return [each._replace(language=each.language or tags[0]) for each in sidecars]
        own = _in_language(sidecars, spoken) or _in_language(sidecars, "")
        if own:
            return own
        if len(codes) == 1:
            fix = 'give subtitles in that language, or train Whisper on English ones with task="translate"'
            raise BadRecord("subtitles in another language", f"it has {tags[0]}, not {spoken}; {fix}", audio.name)
        detail = f'it has {", ".join(tags)}; name the spoken one, as in language="{tags[0]}"'
        raise BadRecord("subtitles in several languages", detail, audio.name)


def _ends_with(sidecar: Sidecar, ending: str) -> bool:
    return sidecar.file.suffix == ending or sidecar.file.name.lower().endswith(ending)


def _translations(sidecars: list[Sidecar], tags: list[str], spoken: str, audio: File) -> list[Sidecar]:
    english = _in_language(sidecars, "en")
    if not english:
        detail = f'task="translate" needs a file such as talk.en.srt, but it has only {", ".join(tags)}'
        raise BadRecord("no English subtitles", detail, audio.name)
    others = {language_code(tag) for tag in tags} - {"en"}
    if not spoken and len(others) == 1:
        (spoken,) = others
    return [each._replace(language=spoken) for each in english]


def _in_language(sidecars: list[Sidecar], language: str) -> list[Sidecar]:
    return [each for each in sidecars if language_code(each.language) == language_code(language)]
