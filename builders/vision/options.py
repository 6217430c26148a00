"""The options of `./builders/vision`."""

from dataclasses import dataclass

from polycorpus.builders.formats.downloads import is_web_url
from polycorpus.builders.options import NearOptions, WebOptions
from polycorpus.errors import OptionError
from polycorpus.options import option
from polycorpus.rows.vision import CAPTION_PROMPT
from polycorpus.rows.vision.dialogues import Answers
from polycorpus.rows.vision.questions import ChoiceKey


@dataclass(frozen=True, kw_only=True)
class VisionOptions(NearOptions, WebOptions):
    image_dir: str | None = option(None, "a folder or an archive that holds the images", is_path=True)
    image_base_url: str | None = option(
        None, "download the images that are not found from under this address", is_path=True
    )
    min_image_size: int = option(10, "skip images with a side of fewer pixels", minimum=0)
    caption_prompt: str = option(CAPTION_PROMPT, "the question that a caption answers")
    max_turns: int | None = option(None, "skip conversations of more messages", minimum=1)
    max_characters: int | None = option(None, "skip conversations of more characters", minimum=1)
    max_tokens: int | None = option(None, "skip conversations of more tokens (no processor: characters / 4)", minimum=1)
    require_keywords: bool | list[str] | None = option(
        None, "keep only conversations with one of these, or visual words"
    )
    cache_pixels: bool = option(False, "store resized pixels, so that a step only normalises them")
    embed_images: bool = option(True, "copy local images and videos into the cache; if false, rows point to the files")
    first_frame: bool = option(False, "read only the first frame of an animation, or the first page of a TIFF")
    answers: Answers | None = option(None, "which of a question's several answers make rows, or a list as written")
    choice_key: ChoiceKey | None = option(
        None, "how an answer names its choice; an index counts from 0, a number from 1"
    )
    keep_rejected: bool | None = option(None, "give preference pairs; if false, messages with the chosen answer")
    shard_members: list[str] | None = option(None, "of a shard sample's media, read those with these endings")
    unlabelled: bool = option(False, "give rows to predict from: keep those without an answer, and add `references`")
    prompt_only: bool = option(False, "give rows for TRL's GRPOTrainer: a `prompt`, and its answer as `solution`")
    all_columns: bool = option(False, "give rows the columns for videos, tools, reasoning and marks, needed or not")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_base_url is not None and not is_web_url(self.image_base_url):
            raise OptionError("image_base_url must start with http:// or https://; for a folder, give image_dir.")
        if self.prompt_only and self.keep_rejected:
            raise OptionError("prompt_only=True gives prompts, not pairs: leave out keep_rejected.")
        if self.prompt_only:  # the same records are read, and the same references are kept
            object.__setattr__(self, "unlabelled", True)
        if self.unlabelled and self.keep_rejected:
            raise OptionError("unlabelled=True gives conversations, not pairs: leave out keep_rejected.")
        words = self.require_keywords
        if isinstance(words, list) and not (words and all(words)):
            raise OptionError("require_keywords must be True, or a list of words.")
