"""Putting each image or video of a record where the conversation names it."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from polycorpus.errors import BadRecord
from polycorpus.media.image import IMAGE_SUFFIXES
from polycorpus.rows.vision.messages import Message, ParsedMessage
from polycorpus.rows.vision.parts import Part, text_part
from polycorpus.rows.vision.tags import Tag, find_tags, without_closing_tags
from polycorpus.rows.vision.values import file_name

_EXPANDED = 16  # so many tags in a row are the tokens of one image, if there are fewer images


class Media(NamedTuple):
    """The images or the videos in a record's columns."""

    cells: list[Any]
    numbers: Sequence[int] | None = None  # by which tags name them, if the record says


class _Found(NamedTuple):
    turn: ParsedMessage
    part: Part
    tag: Tag


Replacement = tuple[_Found, Part | str]


def place_media(turns: list[ParsedMessage], images: Media, videos: Media, *, tidy: bool) -> tuple[list[Any], list[Any]]:
    """Replace tags with parts, and return a cell for each image part and for each video part.

    Args:
        turns: The messages, which are changed.
        images: Those that no part or tag names lead the first user turn.
        videos: Likewise.
        tidy: Whether to remove the tags that only repeat what a part says.
    """
    for turn in turns:
        if turn.images:
            _place_own_images(turn)
    found = _find(turns)
    video_tag = "video"
    if videos.cells and not images.cells and not any(each.tag.kind == "video" and each.tag.is_sure for each in found):
        video_tag = "video" if _parts(turns, "image") else "image"  # as LLaVA-Video marks its videos
    if found:
        of_videos = [each for each in found if each.tag.kind == video_tag]
        of_images = [each for each in found if each.tag.kind == "image" != video_tag]
        _rewrite(_replace(turns, of_videos, "video", videos, tidy) + _replace(turns, of_images, "image", images, tidy))
    video_cells = _cells(turns, "video", videos.cells)
    image_cells = _cells(turns, "image", images.cells)
    if tidy and (image_cells or video_cells):
        _remove_leftovers(turns)
    return image_cells, video_cells


def _remove_leftovers(turns: list[ParsedMessage]) -> None:
    """Remove from the prompts what went with a placeholder: its closing tag, or the token that follows Llama's."""
    for turn in turns:
        if turn.message["role"] != "user":
            continue
        for part in list(turn.message["content"]):
            text = part.get("text")
            if text and "<" in text:
                part["text"] = without_closing_tags(text.removeprefix("<|begin_of_text|>"))
                if not part["text"].strip():
                    turn.message["content"].remove(part)


def _place_own_images(turn: ParsedMessage) -> None:
    """Place the images that lie beside one message's text, as Ollama and DeepSeek-VL have them."""
    alone = [ParsedMessage(turn.message | {"role": "user"}, turn.typed)]
    found = [each for each in _find(alone) if each.tag.kind == "image"]
    _rewrite(_replace(alone, found, "image", Media(list(turn.images)), tidy=True))
    cells = _cells(alone, "image", list(turn.images))
    for part, cell in zip(_parts(alone, "image"), cells, strict=True):
        part["cell"] = cell
    turn.message["content"] = alone[0].message["content"]


def _find(turns: list[ParsedMessage]) -> list[_Found]:
    """Return the tags of all the prompts, and the plain ones of the answers, which may hold any markup."""
    found = []
    for turn in turns:
        is_answer = turn.message["role"] == "assistant"
        for part in turn.message["content"]:
            text = part.get("text")
            if text and (not is_answer or "<image>" in text or "<video>" in text):
                found += [_Found(turn, part, tag) for tag in find_tags(text) if tag.is_plain or not is_answer]
    return found


def _replace(turns: list[ParsedMessage], found: list[_Found], kind: str, media: Media, tidy: bool) -> list[Replacement]:
    """Return what to put in place of the tags of one kind."""
    if not found:
        return []
    part_count = len(_parts(turns, kind))
    room = len(media.cells) - part_count
    asked = [each for each in found if not _is_in_answer(each) and each.tag.spelling != "stray"]
    sure = [each for each in asked if each.tag.is_sure]
    if part_count and len(sure) != max(room, 0):
        return list(_beside_parts(sure, kind, tidy))
    if not media.cells:  # validation reports the tags that stay
        meant = [each for each in sure if not each.turn.typed and (each.tag.path or each.tag.is_plain)]
        numbered = [each for each in sure if each.tag.number is not None and meant]
        return [(each, _part(kind, each.tag)) for each in meant] + [(each, _words(each.tag)) for each in numbered]

    unnumbered = _joined_runs([each for each in sure if each.tag.number is None], room)
    numbered = [each for each in sure if each.tag.number is not None]
    if numbered and len(unnumbered) >= room:  # they only refer to the images
        return [(each, _part(kind, each.tag)) for each in unnumbered] + [(each, _words(each.tag)) for each in numbered]
    chosen = unnumbered + numbered
    if not numbered and len(chosen) < room:
        has_prompt = any(turn.message["role"] == "user" for turn in turns)
        chosen += _doubtful_tags(found, media, room - len(chosen), in_answers=bool(chosen) or not has_prompt)
    return _numbered_parts(chosen, kind, media)


def _doubtful_tags(found: list[_Found], media: Media, wanted: int, *, in_answers: bool) -> list[_Found]:
    """Return tags that might be text, if there are just as many of one sort as media without a place."""
    doubtful = [each for each in found if not each.tag.is_sure and not _is_in_answer(each)]
    sorts = (
        [each for each in doubtful if each.tag.is_plain],
        [each for each in doubtful if each.tag.path and _position(each.tag.path, media.cells) is not None],
        [each for each in doubtful if each.tag.spelling == "word" and each.tag.stands_apart],
        [each for each in found if _is_in_answer(each) and each.tag.is_sure and (in_answers or each.tag.stands_apart)],
    )
    return next((sort for sort in sorts if len(sort) == wanted), [])


def _numbered_parts(chosen: list[_Found], kind: str, media: Media) -> list[Replacement]:
    """Return a part for each tag. Numbers count from 1, unless one of them is 0 or the record gives its own."""
    first = 0 if any(each.tag.number == 0 for each in chosen) else 1
    numbers = media.numbers or range(first, first + len(media.cells))
    replacements: list[Replacement] = []
    for each in chosen:
        part, number = _part(kind, each.tag), each.tag.number
        if number is not None:
            if number not in numbers:
                tag = each.part["text"][each.tag.start : each.tag.end]
                raise BadRecord(f"more placeholders than {kind}s", f"there is no {kind} {number} for {tag}")
            part["position"] = numbers.index(number)
        replacements.append((each, part))
    return replacements


def _beside_parts(sure: list[_Found], kind: str, tidy: bool) -> Iterator[Replacement]:
    """Yield what becomes of the tags in a conversation whose parts place its media already."""
    for _, group in groupby(sure, key=lambda each: id(each.turn.message)):
        tags = list(group)
        turn = tags[0].turn
        parts = _parts([turn], kind)
        if not parts and not turn.typed:
            yield from ((each, _part(kind, each.tag)) for each in tags if each.tag.path)
        if not tidy:
            continue
        numbered = [each for each in tags if each.tag.number is not None]
        others = [each for each in tags if each.tag.number is None]
        yield from ((each, "" if parts and each.tag.stands_apart else _words(each.tag)) for each in numbered)
        if parts and all(each.tag.is_at_edge for each in others):
            yield from ((each, "") for each in others)
        elif len(others) == len(parts):  # a sentence shows where they belong
            turn.message["content"] = [part for part in turn.message["content"] if part["type"] != kind]
            yield from zip(others, parts, strict=True)


def _joined_runs(found: list[_Found], room: int) -> list[_Found]:
    """Return one tag for each long run of them, as in a prompt that a processor has expanded already."""
    if len(found) < max(room + 1, _EXPANDED):
        return found
    runs = [[found[0]]]
    for each in found[1:]:
        last = runs[-1][-1]
        if each.part is last.part and each.tag.start == last.tag.end:
            runs[-1].append(each)
        else:
            runs.append([each])
    if min(map(len, runs)) < _EXPANDED or len(runs) != room:
        return found
    return [run[0]._replace(tag=run[0].tag._replace(end=run[-1].tag.end)) for run in runs]


def _rewrite(replacements: list[Replacement]) -> None:
    by_text: dict[int, list[Replacement]] = {}
    messages: dict[int, Message] = {}
    for found, new in replacements:
        by_text.setdefault(id(found.part), []).append((found, new))
        messages[id(found.turn.message)] = found.turn.message
    for message in messages.values():
        content: list[Part] = []
        for part in message["content"]:
            content += _split(part["text"], by_text[id(part)]) if id(part) in by_text else [part]
        message["content"] = content


def _split(text: str, replacements: list[Replacement]) -> Iterator[Part]:
    """Yield a text's new parts, less the line breaks around media, which templates write themselves."""
    pieces: list[list[str]] = [[]]  # the texts between the media
    media: list[Part] = []
    position = 0
    for found, new in sorted(replacements, key=lambda each: each[0].tag.start):
        pieces[-1].append(text[position : found.tag.start])
        position = found.tag.end
        if isinstance(new, str):
            pieces[-1].append(new)
        else:
            media.append(new)
            pieces.append([])
    pieces[-1].append(text[position:])
    texts = ["".join(piece) for piece in pieces]
    edges = "\r\n" if sum(bool(each.strip()) for each in texts) > 1 else None  # spaces stay inside a sentence
    for number, each in enumerate(texts):
        if each.strip():
            yield text_part(each.strip(edges))
        yield from media[number : number + 1]


def _cells(turns: list[ParsedMessage], kind: str, given: list[Any]) -> list[Any]:
    """Return a cell for each part of this kind. Cells that have no part get one, at the start of the first question."""
    parts = _parts(turns, kind)
    if len(parts) == len(given) and all(len(part) == 1 for part in parts):  # none says which it means
        return given
    own = [part.pop("cell", None) for part in parts]
    positions = _positions(parts, own, given)
    taken = set(positions)
    rest = [cell for position, cell in enumerate(given) if position not in taken]
    fits_parts = len(given) == len(parts) and len(rest) == positions.count(None)
    if fits_parts and not _are_other_files(own, rest):  # a column may embed what the parts name
        own = [None] * len(parts)
    empty = sum(cell is None and position is None for cell, position in zip(own, positions, strict=True))
    spare = len(rest) - empty
    if spare < 0:
        found = f"{len(parts)} in the text, {len(parts) + spare} given"
        fix = "" if given else f'; if a column names them, say so: columns={{"{kind}": "its name"}}'
        raise BadRecord(f"more placeholders than {kind}s", found + fix)
    if spare:
        _first_question(turns)["content"][:0] = [{"type": kind} for _ in range(spare)]
    cells, unplaced = rest[:spare], iter(rest[spare:])
    for cell, position in zip(own, positions, strict=True):
        if position is not None:
            cell = given[position]
        cells.append(next(unplaced) if cell is None else cell)
    return cells if not spare else _in_order_of_parts(turns, kind, cells, spare)


def _are_other_files(own: list[Any], rest: list[Any]) -> bool:
    """Return whether the parts and the column both give local paths of pictures, and no two have one name."""
    cells = [*own, *rest]
    if not all(isinstance(cell, str) and "://" not in cell and cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells):
        return False
    ours, theirs = ({file_name(cell).rpartition("/")[2].lower() for cell in side} for side in (own, rest))
    return ours.isdisjoint(theirs)


def _in_order_of_parts(turns: list[ParsedMessage], kind: str, cells: list[Any], spare: int) -> list[Any]:
    """Move the leading cells behind those of any message that comes before the first question."""
    first = next(number for number, turn in enumerate(turns) if turn.message["role"] == "user")
    earlier = spare + len(_parts(turns[:first], kind))
    return cells[spare:earlier] + cells[:spare] + cells[earlier:]


def _positions(parts: list[Part], own: list[Any], given: list[Any]) -> list[int | None]:
    """Return which of the given cells each part means, where it says so by a number or by a file's name."""
    indices = [part.pop("index", None) for part in parts]
    if given and None not in indices and set(indices) == set(range(len(given))):
        return indices
    positions = [part.pop("position", None) for part in parts]
    for number, cell in enumerate(own):
        if cell is not None and given:
            positions[number] = _position(file_name(cell), given, likeliest=number)
    return positions


def _position(name: str, cells: list[Any], likeliest: int = 0) -> int | None:
    """Return the position of the cell with this path, or else of the only one whose path has the same ending."""
    if not name:
        return None
    if likeliest < len(cells) and file_name(cells[likeliest]) == name:
        return likeliest
    names = [file_name(cell) for cell in cells]
    if name in names:
        return names.index(name)
    alike = [each for each in names if each and (each.endswith(f"/{name}") or name.endswith(f"/{each}"))]
    return names.index(alike[0]) if len(alike) == 1 else None


def _first_question(turns: list[ParsedMessage]) -> Message:
    if not any(turn.message["role"] == "user" for turn in turns):
        start = 1 if turns and turns[0].message["role"] == "system" else 0
        turns.insert(start, ParsedMessage({"role": "user", "content": []}, True))
    return next(turn.message for turn in turns if turn.message["role"] == "user")


def _parts(turns: list[ParsedMessage], kind: str) -> list[Part]:
    return [part for turn in turns for part in turn.message["content"] if part["type"] == kind]


def _part(kind: str, tag: Tag) -> Part:
    return {"type": kind, "cell": tag.path} if tag.path else {"type": kind}


def _words(tag: Tag) -> str:
    return f"{tag.kind} {tag.number}"


def _is_in_answer(found: _Found) -> bool:
    return bool(found.turn.message["role"] == "assistant")


def numbered_media(cells: Mapping[int, Any]) -> Media:
    """Return media that a record gives by their numbers."""
    numbers = sorted(cells)
    return Media([cells[number] for number in numbers], numbers)
