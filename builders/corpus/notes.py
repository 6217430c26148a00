"""Files that describe a corpus: its readme, its licence, its list of speakers."""

import posixpath
import re

from polycorpus.builders.corpus.file import File

_NOTES = re.compile(
    r"readme|licen[cs]e|copying|notes|changelog|requirements|citation|authors|credits|dataset_infos?\.|state\.json"
    r"|(?:speakers?|spkr|speaker[-_ ]?(?:info|list)|spkrinfo|chapters|books|subsets|metainfo|readers?)\.",
    re.IGNORECASE,
)


def is_note(file: File | str) -> bool:
    """Whether its name is that of a file that describes a corpus. Such a file is no faulty manifest."""
    return bool(_NOTES.match(posixpath.basename(file if isinstance(file, str) else file.name)))
