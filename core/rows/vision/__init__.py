"""Conversations about images and videos, from each outside format to one."""

from polycorpus.rows.vision.chats import Chat, parse_chat, parse_messages
from polycorpus.rows.vision.columns import IMAGE_COLUMNS, TEXT_COLUMNS, VIDEO_COLUMNS
from polycorpus.rows.vision.dialogues import CAPTION_PROMPT
from polycorpus.rows.vision.messages import Message, texts_of
from polycorpus.rows.vision.plain import read_chats, read_chats_with_pages

__all__ = [
    "CAPTION_PROMPT",
    "IMAGE_COLUMNS",
    "TEXT_COLUMNS",
    "VIDEO_COLUMNS",
    "Chat",
    "Message",
    "parse_chat",
    "parse_messages",
    "read_chats",
    "read_chats_with_pages",
    "texts_of",
]
