"""Our names for `columns=`, and which of a table's columns are read."""

from collections.abc import Iterable, Set

from polycorpus.builders.formats.tables.columns import Roles
from polycorpus.builders.formats.tables.table import TableRow
from polycorpus.errors import BadRecord
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.questions import is_listing, read_choices

ID_COLUMNS = ("image_id", "imageid", "img_id")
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
_OF_SOME_LAYOUTS = ("image_id", "question", "answer", "caption", "choices", "hint", "history", "chosen")


def names_media(header: Set[str]) -> bool:
    return not header.isdisjoint((*MEDIA_COLUMNS, *ID_COLUMNS)) or bool(columns.numbered_images(header))


def is_chat_table(header: Set[str]) -> bool:
    return columns.has_dialogue(header) or (names_media(header) and not header.isdisjoint(columns.CAPTION_COLUMNS))


def roles_read(rows: Iterable[TableRow]) -> Roles:
    """For a table that begins with these rows. A caption beside a conversation, for one, is not read."""
    roles = {role: names for role, names in ROLES.items() if role not in _OF_SOME_LAYOUTS}
    for row in rows:
        header = row.header.keys()
        empty = {name for name in columns.CHAT_COLUMNS if row.get(name) is None}
        roles |= _text_roles(header - empty, _has_choices(row))
        if header.isdisjoint(MEDIA_COLUMNS):
            numbered = columns.numbered_images(header).values()
            roles.update({name: (name,) for name in numbered} if numbered else {"image_id": ROLES["image_id"]})
        roles |= {name: (name,) for name in ("rejected_images", "rejected_videos") if name in header}
        if str(row.cells.get("label")).lower() in ("true", "false") and "caption" not in roles:
            roles["label"] = ("label",)
    return roles


def _has_choices(row: TableRow) -> bool:
    try:
        return is_listing(read_choices(row.cells))
    except BadRecord:
        return True


def _text_roles(header: Set[str], has_choices: bool) -> Roles:
    used = ["chosen"] if columns.has_pair(header) else []
    if not header.isdisjoint(columns.CHAT_COLUMNS):
        return {role: ROLES[role] for role in used}
    if not columns.has_dialogue(header) and header.isdisjoint(columns.ANSWER_COLUMNS):
        return {"caption": ROLES["caption"], "question": ROLES["question"]}
    roles = {role: ROLES[role] for role in (*(used or ["answer"]), "question", "history")}
    roles |= {"input": ("input",)} if "instruction" in header else {}
    if has_choices and not used:
        roles |= {"answer": columns.KEY_COLUMNS, "choices": ROLES["choices"], "hint": ROLES["hint"]}
        roles |= {name: (name,) for name in columns.lettered_choices(header)}
    return roles
