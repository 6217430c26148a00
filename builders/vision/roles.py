"""Our names for `columns=`, and which of a table's columns are read."""

from collections.abc import Iterable, Sequence, Set

from polycorpus.builders.formats.tables.columns import Roles
from polycorpus.builders.formats.tables.rows import TableRow
from polycorpus.errors import BadRecord
from polycorpus.media.image import IMAGE_SUFFIXES
from polycorpus.media.suffixes import VIDEO_SUFFIXES
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.cells import unpacked
from polycorpus.rows.vision.questions import is_listing, read_choices

MEDIA_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
ID_COLUMNS = columns.ID_COLUMNS
MEDIA_COLUMNS = (*columns.IMAGE_COLUMNS, *columns.VIDEO_COLUMNS)
ROLES: Roles = {
    "image": columns.IMAGE_COLUMNS,
    "video": columns.VIDEO_COLUMNS,
    "image_id": ID_COLUMNS,
    "messages": columns.CHAT_COLUMNS,
    "question": columns.QUESTION_COLUMNS,
    "answer": (*columns.ANSWER_COLUMNS, *columns.REPLY_COLUMNS),
    "caption": columns.CAPTION_COLUMNS,
    "choices": columns.CHOICE_COLUMNS,
    "hint": ("hint",),
    "page_number": tuple(name for name, first in columns.FIRST_PAGES.items() if first == 1),
    "page_index": tuple(name for name, first in columns.FIRST_PAGES.items() if first == 0),
    "history": ("history",),
    "chosen": columns.CHOSEN_COLUMNS,
    "rejected": columns.REJECTED_COLUMNS,
    "desirable": ("desirable", "kto_tag"),
    "reasoning_content": ("reasoning_content",),
    "tool_calls": ("tool_calls",),
    "tools": columns.TOOL_COLUMNS,
    "system": columns.SYSTEM_COLUMNS,
    "id": ("id",),
}
READ_COLUMNS = frozenset(name for role, names in ROLES.items() if role != "id" for name in names)
_OF_SOME_LAYOUTS = (
    "image_id",
    "question",
    "answer",
    "caption",
    "choices",
    "hint",
    "history",
    "chosen",
    "page_number",
    "page_index",
)


def names_media(header: Set[str]) -> bool:
    """Return whether a column holds an image or a video, or its id."""
    return not header.isdisjoint((*MEDIA_COLUMNS, *ID_COLUMNS)) or bool(columns.numbered_images(header))


def is_chat_table(header: Set[str]) -> bool:
    """Return whether the columns hold a dialogue, or media with a caption."""
    has_caption = not header.isdisjoint(columns.CAPTION_COLUMNS) or bool(columns.implied_caption(header))
    has_caption = has_caption or bool(columns.numbered_captions(header))
    return columns.has_dialogue(header) or (names_media(header) and has_caption)


def roles_read(rows: Iterable[TableRow], path_columns: Sequence[str] = ()) -> Roles:
    """Return the roles read in a table that begins with these rows. A caption beside a conversation is not read."""
    roles = {role: names for role, names in ROLES.items() if role not in _OF_SOME_LAYOUTS}
    for row in rows:
        header = {*row.header, *path_columns}
        empty = {name for name in columns.CHAT_COLUMNS if row.get(name) is None}
        roles |= _text_roles(header - empty, _has_choices(row))
        roles |= {name: (name,) for name in row.cells.keys() - unpacked(row.cells).keys()}
        roles |= {name: (name,) for name in columns.implied_exchange(header) or ()}
        implied = columns.implied_caption(header)
        if implied:
            roles["caption"] = (implied,)
        roles |= {name: (name,) for name in columns.numbered_captions(header)}
        if header.isdisjoint(MEDIA_COLUMNS):
            numbered = columns.numbered_images(header).values()
            roles.update({name: (name,) for name in numbered} if numbered else {"image_id": ROLES["image_id"]})
        roles |= {name: (name,) for name in ("rejected_images", "rejected_videos") if name in header}
        if str(row.get("label")).lower() in ("true", "false") and "caption" not in roles:
            roles["label"] = ("label",)
    return roles


def _has_choices(row: TableRow) -> bool:
    try:
        return is_listing(read_choices(row.cells))
    except BadRecord:
        return True


def _text_roles(header: Set[str], has_choices: bool) -> Roles:
    is_pair = columns.has_pair(header)
    if not header.isdisjoint(columns.CHAT_COLUMNS):
        return {"chosen": ROLES["chosen"]} if is_pair else {}
    if not (columns.has_dialogue(header) or has_choices) and header.isdisjoint(columns.ANSWER_COLUMNS):
        return {"caption": ROLES["caption"], "question": ROLES["question"]}
    answer = "chosen" if is_pair else "answer"
    roles = {role: ROLES[role] for role in (answer, "question", "history")}
    if "instruction" in header:
        roles["input"] = ("input",)
    if has_choices and not is_pair:
        roles |= {"answer": columns.KEY_COLUMNS, "choices": ROLES["choices"], "hint": ROLES["hint"]}
        roles |= {name: (name,) for name in columns.lettered_choices(header)}
    return roles
