"""The conversations that one record holds, with their media."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from polycorpus.errors import BadRecord, InvalidRecord
from polycorpus.media.image import IMAGE_SUFFIXES
from polycorpus.rows.literals import as_literal, without_nulls
from polycorpus.rows.vision import columns
from polycorpus.rows.vision.cells import Cells, as_media, media_cells, unpacked
from polycorpus.rows.vision.chats import Chat, pair_media
from polycorpus.rows.vision.dialogues import (
    CAPTION_PROMPT,
    Conventions,
    Dialogues,
    alternatives,
    continued,
    read_dialogues,
)
from polycorpus.rows.vision.leftovers import remove_template_tokens
from polycorpus.rows.vision.messages import parse_turns, texts_of
from polycorpus.rows.vision.pairs import NoTarget, Pair, check_desirable, split_pair
from polycorpus.rows.vision.placement import Media
from polycorpus.rows.vision.questions import every_answer
from polycorpus.rows.vision.tags import find_tags
from polycorpus.rows.vision.values import first_filled, is_list, listed

_OF_THE_ANSWER = ("reasoning_content", "tool_calls")


class ParsedRecord(NamedTuple):
    """What one record says. Its media are still the cells that it gave."""

    cells: Cells  # after `unpacked`
    chats: list[Chat]  # of a preference pair, the prompt with the chosen answer
    pairs: Sequence[Pair | BadRecord]  # a fault in a rejected answer matters only to those who use it
    dialogues: Dialogues
    references: Sequence[str] = ()  # only with `unlabelled`: every accepted answer to the first chat

    @property
    def references_of_each(self) -> list[Sequence[str]]:
        """The accepted answers to each chat. Only a list of questions makes several for prediction."""
        return [self.references, *(_last_answers([chat]) for chat in self.chats[1:])]

    @property
    def user_texts(self) -> list[str]:
        return texts_of(message for message in self.chats[0].messages if message["role"] == "user")

    @property
    def lacks_question(self) -> bool:
        is_blank = first_filled(self.cells, *columns.CHAT_COLUMNS, *columns.QUESTION_COLUMNS) is None
        return is_blank and (self.dialogues.has_choices or not self.user_texts)

    @property
    def has_answer(self) -> bool:
        return any(message["role"] == "assistant" for message in self.chats[0].messages)


class _Context(NamedTuple):
    """What all the conversations of a record share."""

    row: Cells
    images: Media
    videos: Media
    is_built: bool


def read_record(row: Cells, conventions: Conventions, *, is_built: bool = False) -> ParsedRecord:
    """Parse a record of any known format. Raises `BadRecord` if it is faulty or has nothing to learn.

    With `is_built`, the record is one of our own rows, whose texts stay exactly as they are.
    """
    row = unpacked(row)
    if first_filled(row, "audio", "audios") is not None:
        raise BadRecord("unsupported media", "it has audio")
    check_desirable(row)
    images, videos = media_cells(row)
    if videos.cells and not images.cells and conventions.caption_prompt == CAPTION_PROMPT:
        conventions = replace(conventions, caption_prompt="Describe this video.")
    context = _Context(row, images, videos, is_built)
    dialogues = read_dialogues(row, conventions)
    chats = [_chat(context, _with_reasoning(row, messages)) for messages in dialogues.each]
    if dialogues.is_caption and not (chats[0].images or chats[0].videos):
        raise BadRecord("missing image", "this caption names none")
    if len(chats) > 1 and any(_media_ids(chat) != _media_ids(chats[0]) for chat in chats):
        raise BadRecord("questions about different images", "give each question a record of its own")
    if "objects" in row and any(tag in text for text in texts_of(chats[0].messages) for tag in ("<bbox>", "<ref-obj")):
        raise BadRecord("boxes left as placeholders", "write `objects` into the text, as your model spells boxes")
    if conventions.unlabelled:
        return _for_prediction(row, chats, dialogues)
    for chat in chats:
        _check_answers(chat, row)
    return ParsedRecord(row, chats, list(_pairs(context, dialogues, chats, conventions)), dialogues)


def read_record_with_links(row: Cells, conventions: Conventions, is_file: Callable[[str], bool]) -> ParsedRecord:
    """Do `read_record`. In a record without media, a Markdown or HTML image whose file exists is its picture."""
    parsed = read_record(row, conventions)
    if parsed.chats[0].images or parsed.chats[0].videos:
        return parsed
    links = [tag.path for text in parsed.user_texts for tag in find_tags(text) if tag.spelling == "link"]
    if links and all(path.lower().endswith(IMAGE_SUFFIXES) and is_file(path) for path in links):
        return read_record({**row, "images": links}, conventions)
    return parsed


def _for_prediction(row: Cells, chats: list[Chat], dialogues: Dialogues) -> ParsedRecord:
    """Return a conversation for each question, which need not end in an answer, with all that count as right."""
    for chat in chats:
        last = chat.messages[-1] if chat.messages else {}
        if last.get("role") == "assistant" and not (last["content"] or last.get("tool_calls")):
            chat.messages.pop()
        questions = [message for message in chat.messages if message["role"] == "user"]
        if not (questions and all(message["content"] for message in questions)):
            raise BadRecord("empty message", "it has no question to answer")
    if dialogues.has_several_questions:
        return ParsedRecord(row, chats, (), dialogues, _last_answers(chats[:1]))
    references = dialogues.references
    if "messages" in row and is_list(row.get("references")):  # one of our own rows, read again
        references, dialogues.choices = every_answer(row["references"]), listed(row.get("choices"))
    first = next((chat for chat in chats if _last_answers([chat])), chats[0])
    return ParsedRecord(row, [first], (), dialogues, _last_answers(chats) if references is None else references)


def _last_answers(chats: list[Chat]) -> list[str]:
    answers = ("".join(texts_of(chat.messages[-1:])) for chat in chats if chat.messages[-1]["role"] == "assistant")
    return list(filter(None, answers))


def _media_ids(chat: Chat) -> list[object]:
    return [cell if isinstance(cell, str) else id(cell) for cell in (*chat.images, *chat.videos)]


def _with_reasoning(row: Cells, messages: list[Any]) -> list[Any]:
    """Move the reasoning and the calls in the record's own columns into its last message."""
    names = [name for name in _OF_THE_ANSWER if first_filled(row, name) is not None]
    if not (names and messages):
        return messages
    last = as_literal(messages[-1])
    if not isinstance(last, Mapping):
        return messages
    added = {name: without_nulls(row[name]) for name in names if first_filled(last, name) is None}
    return [*messages[:-1], {**last, **added}]


def _chat(context: _Context, messages: list[Any]) -> Chat:
    turns = parse_turns(messages)
    if not context.is_built:
        remove_template_tokens(turns)
    system = first_filled(context.row, *columns.SYSTEM_COLUMNS)
    has_system = any(turn.message["role"] == "system" and turn.message["content"] for turn in turns)
    if (isinstance(system, str | Mapping) or is_list(system)) and not has_system:
        turns[:0] = parse_turns([_system_message(system)])
    return pair_media(turns, context.images, context.videos, _tools(context.row), tidy=not context.is_built)


def _system_message(cell: Any) -> Mapping[str, Any]:
    """Return the message for a system prompt: a text, Anthropic's list of parts, or Gemini's object."""
    given = as_literal(cell)
    if isinstance(given, Mapping) and first_filled(given, "parts", "content") is not None:
        return {**given, "role": "system"}
    return {"role": "system", "content": cell}


def _tools(row: Cells) -> Any:
    """Return the cell of tool schemas. Without a brace it has none, and may name the tools in the picture."""
    tools = first_filled(row, *columns.TOOL_COLUMNS)
    return tools if tools is not None and "{" in str(tools) else None


def _check_answers(chat: Chat, row: Cells) -> None:
    answers = [message for message in chat.messages if message["role"] == "assistant"]
    said = [message.get("tool_calls") or texts_of([message]) for message in answers]
    if not any(said):
        if "question" in row and not columns.has_dialogue(row.keys()):
            fix = 'if a column holds it, pass columns={"answer": "its name"}; to predict, pass unlabelled=True'
            raise InvalidRecord("a question without an answer", fix)
        raise BadRecord("no assistant turn", "it has no answer or caption to learn from")
    if not all(said) or not all(message["content"] for message in chat.messages if message["role"] == "user"):
        raise BadRecord("empty message", "fill it in, or remove its turn")
    roles = [message["role"] for message in chat.messages]
    if "user" in roles and "assistant" not in roles[roles.index("user") :]:
        raise InvalidRecord(
            "no answer after a question", "the assistant speaks only before the user; are the roles swapped?"
        )
    if all("train" in message for message in answers):
        raise NoTarget("marked as not to be learned", "each of its answers is")


def _pairs(
    context: _Context, dialogues: Dialogues, chats: list[Chat], conventions: Conventions
) -> Iterator[Pair | BadRecord]:
    """Yield a preference pair, or its fault, for each rejected answer or each chosen one."""
    row = context.row
    for name, own in (("rejected_images", chats[0].images), ("rejected_videos", chats[0].videos)):
        other = as_media(first_filled(row, name)).cells if name in row else []
        if other and other != list(own):
            yield BadRecord("pair without one prompt", f"its `{name}` differ from those of the chosen answer")
            return
    cell = first_filled(row, *columns.REJECTED_COLUMNS)
    if cell is None or (cell is row.get("rejected") and not columns.has_pair(row.keys())):
        return
    is_chosen_a_list = "".join(texts_of(chats[0].messages[-1:])).lstrip().startswith("[")
    endings = alternatives(cell, dialogues.each[0], conventions, is_rival=not is_chosen_a_list)
    if len(endings) > 1 and len(chats) > 1:
        yield BadRecord("several chosen and several rejected answers", "make a record of each pair with transform=")
        return
    for chosen in chats:
        for ending in endings:
            try:
                rejected = _chat(context, continued(dialogues.prompt or dialogues.each[0], ending))
                _check_answers(rejected, row)
                yield split_pair(chosen, rejected)
            except BadRecord as error:
                yield error.with_traceback(None)
