"""Files that describe a corpus: its readme, its licence, its list of speakers."""

import posixpath
import re

from polycorpus.builders.corpus.file import File

_DOCUMENTS = "readme|licen[cs]es?|copying|notes|changelog|requirements|citations?|authors|credits"
_LISTS = "speakers?|spkr|speaker[-_ ]?(?:info|list)|spkrinfo|chapters|books|subsets|metainfo|readers?|dataset_infos?"
_WHOLE_NAME = re.compile(rf"(?:{_DOCUMENTS})(?:\.|$)|(?:{_LISTS})\.|state\.json", re.IGNORECASE)
# README_de.txt and LICENSE-AUDIO are notes too, but license_plates.txt and CREDITS_train.csv are not.
_LONGER_NAME = re.compile(rf"(?:(?i:readme|changelog|requirements)|{_DOCUMENTS.upper()})[^.]*(?i:\.txt|\.md)?$")


def is_note(file: File | str) -> bool:
    """Return whether a file's name is that of one that describes a corpus. Such a file is no faulty manifest."""
    name = posixpath.basename(file if isinstance(file, str) else file.name)
    return bool(_WHOLE_NAME.match(name) or _LONGER_NAME.match(name))
