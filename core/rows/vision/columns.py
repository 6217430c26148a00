"""The columns of a record, by the names that corpora give them. Of each tuple, the first that is filled counts."""

import re
from collections.abc import Iterable, Set
from functools import lru_cache
from itertools import takewhile
from string import ascii_lowercase

IMAGE_COLUMNS = (
    *("images", "image", "file_name", "file_names", "filename", "image_path", "image_url", "image_file"),
    *("image_paths", "image_name", "image_filename", "img", "img_name", "img_path", "imgname"),
)
VIDEO_COLUMNS = ("videos", "video", "video_path", "video_url", "video_file")
ID_COLUMNS = ("image_id", "imageid", "img_id")
FIRST_PAGES = {"page_number": 1, "page_num": 1, "page_no": 1, "page_index": 0, "page_idx": 0}  # what each counts from
PAGE_COLUMNS = (*FIRST_PAGES, "page", "pages")
CHAT_COLUMNS = ("messages", "conversations", "conversation", "texts")
GEMINI_CHAT = "contents"  # a common word, which means a conversation only if it holds one
CAPTION_COLUMNS = ("caption", "captions", "text", "description", "caption_str")
# Flickr's and Karpathy's names for captions, each with the column that shows it to be one.
IMPLIED_CAPTIONS = {
    "comment": "comment_number",
    "raw": "sentids",
    "caption_text": "caption_number",
    "sentences": "filename",
}
NUMBERED_CAPTIONS = tuple(f"caption{gap}{number}" for gap in ("_", "") for number in range(11))
QUESTION_COLUMNS = ("prompt", "question", "query", "instruction", "problem", "input", "questions")
ANSWER_COLUMNS = ("completion", "answer")
# These are common words, which mean an answer only beside a question.
REPLY_COLUMNS = ("response", "output", "multiple_choice_answer", "answers", "direct_answers")
CHOICE_COLUMNS = ("choices", "options", "multiple_choices")
INDEX_COLUMNS = ("correct_choice_idx", "answer_idx", "answer_index")
KEY_COLUMNS = (*INDEX_COLUMNS, *ANSWER_COLUMNS, "answer_key", "answerkey", *REPLY_COLUMNS, "label")  # the right choice
POSSIBLE_ANSWERS = ("labels", "target", "solution", "ground_truth", "gt_answer")  # never read unasked
# Some corpora's names for a question and its answer, after all the columns that show them to be so.
IMPLIED_EXCHANGES = (
    (frozenset(("problem", "solution")), "problem", "solution"),  # R1-V
    (frozenset(("prefix", "suffix")), "prefix", "suffix"),  # PaliGemma and Florence-2
    (frozenset(("query", "label", "imgname")), "query", "label"),  # ChartQA
    (frozenset(("query", "label", "human_or_machine")), "query", "label"),  # and its copy on the Hub
)
CHOSEN_COLUMNS = ("chosen", "chosen_messages", "chosen_response", "preferred_output")
REJECTED_COLUMNS = ("rejected", "rejected_response", "rejected_messages", "non_preferred_output")
SYSTEM_COLUMNS = ("system_prompt", "system", "system_message", "system_instruction", "systeminstruction")
TOOL_COLUMNS = ("tools", "functions")
TEXT_COLUMNS = (
    *(*CHAT_COLUMNS, *ANSWER_COLUMNS, *CAPTION_COLUMNS, *REPLY_COLUMNS),
    *(*INDEX_COLUMNS, *CHOSEN_COLUMNS, GEMINI_CHAT),
)

_NUMBERED_IMAGE = re.compile(r"image_?(\d{1,3})")
CHOICE_PREFIXES = ("", "choice_", "option_", "choice", "option", "op")


@lru_cache(maxsize=1024)
def as_key(name: object) -> str:
    """Return a column's name as it is looked up: "File Name" is `file_name`."""
    return "_".join(str(name).lower().replace("-", " ").lstrip("# ").split())


def implied_caption(columns: Set[str]) -> str | None:
    """Return the column of captions that only its neighbour shows to be one."""
    if not columns.isdisjoint(CAPTION_COLUMNS):
        return None
    return next((name for name, beside in IMPLIED_CAPTIONS.items() if name in columns and beside in columns), None)


def numbered_captions(columns: Set[str]) -> list[str]:
    """Return `caption_0`, `caption_1` and so on, where they all describe the record's one picture."""
    if columns.isdisjoint(NUMBERED_CAPTIONS) or not columns.isdisjoint(CAPTION_COLUMNS):
        return []
    if numbered_images(columns) or has_dialogue(columns) or "label" in columns:  # a label may choose among them
        return []
    return [name for name in NUMBERED_CAPTIONS if name in columns]


def implied_exchange(columns: Set[str]) -> tuple[str, str] | None:
    """Return the columns of a question and its answer that only their neighbours show to be so."""
    for needed, question, answer in IMPLIED_EXCHANGES:
        if answer in columns and needed.issubset(columns):
            is_plain = columns.isdisjoint((*TEXT_COLUMNS, *CHOICE_COLUMNS)) and not lettered_choices(columns)
            return (question, answer) if is_plain else None
    return None


def numbered_images(columns: Iterable[str]) -> dict[int, str]:
    """Return MMMU's `image_1`, `image_2` and so on, by their numbers."""
    return _numbered_images(tuple(columns))


@lru_cache(maxsize=256)
def _numbered_images(columns: tuple[str, ...]) -> dict[int, str]:
    matches = {name: _NUMBERED_IMAGE.fullmatch(str(name)) for name in columns}
    return dict(sorted((int(match[1]), name) for name, match in matches.items() if match))


def lettered_choices(columns: Iterable[str]) -> list[str]:
    """Return the columns that each hold a choice, such as MMBench's `A` to `D` or SEED-Bench's `choice_a`."""
    return _lettered_choices(tuple(columns))


@lru_cache(maxsize=256)
def _lettered_choices(columns: tuple[str, ...]) -> list[str]:
    present = {str(name).lower(): name for name in columns}
    for prefix in CHOICE_PREFIXES:
        alphabets = [ascii_lowercase, "0123456789", "123456789"] if prefix else [ascii_lowercase]
        for alphabet in alphabets:
            names = list(takewhile(present.__contains__, (prefix + mark for mark in alphabet)))
            if len(names) > 1:
                return [present[name] for name in names]
    names = list(takewhile(present.__contains__, (f"a{digit}" for digit in range(10))))  # as NExT-QA and TVQA have them
    return [present[name] for name in names] if len(names) > 1 else []


def has_choices(columns: Set[str]) -> bool:
    return not columns.isdisjoint(CHOICE_COLUMNS) or bool(lettered_choices(columns))


def has_pair(columns: Set[str]) -> bool:
    return not (columns.isdisjoint(CHOSEN_COLUMNS) or columns.isdisjoint(REJECTED_COLUMNS))


def has_dialogue(columns: Set[str]) -> bool:
    """Return whether these columns hold a conversation, a question with its answer, or a preference pair."""
    if not columns.isdisjoint(CHAT_COLUMNS) or has_pair(columns) or implied_exchange(columns):
        return True
    answers = KEY_COLUMNS if has_choices(columns) else (*ANSWER_COLUMNS, *REPLY_COLUMNS)
    return not (columns.isdisjoint(QUESTION_COLUMNS) or columns.isdisjoint(answers))
