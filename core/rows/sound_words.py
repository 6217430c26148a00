"""The words in which transcribers describe a sound, as in (laughs) or [door slams]."""

import re


def word_set(words: str) -> frozenset[str]:
    """Return the words of a list that is written with spaces."""
    return frozenset(words.split())


def _inflected(stems: str) -> frozenset[str]:
    """Return the English verbs with their regular endings."""
    forms = set()
    for stem in stems.split():
        root = stem.removesuffix("e")
        forms |= {stem, f"{stem}s", f"{root}es", f"{root}ed", f"{root}ing", f"{stem}{stem[-1]}ing"}
    return frozenset(forms)


_VOCAL = _inflected(
    "laugh chuckle giggle cough sigh sneeze sniff sniffle breath breathe inhale exhale gasp groan grunt yawn sob cry"
    " moan snort gulp swallow scoff scream shout yell whisper whimper hum sing stutter stammer mumble murmur mutter"
    " pant wheeze hiccup burp snore shush shriek wail weep snicker exclaim smack whistle pause clear tsk"
) | {"cries"}
_MANNERS = word_set(
    "happy sad angry excited surprised curious sarcastic nervous calm fearful disgusted frustrated neutral emphasis"
    " sarcastically angrily nervously sadly happily excitedly softly quietly loudly"
)
_NAMES = _inflected("cheer clap click beep noise overlap") | word_set(
    """
    laughter music applause silence static inaudible unintelligible indistinct indiscernible unclear crosstalk
    hesitation chatter footsteps gunshot gunshots gunfire ringtone lipsmack vocalsound nonvocalsound instrumental
    lacht lachen gelächter hustet husten seufzt räuspert musik applaus beifall unverständlich geräusch geräusche
    rire rires soupir toux musique applaudissements bruit bruits risa risas ríe suspira música musica aplausos ruido
    risos ruído risate applausi rumore gelach muziek skratt śmiech muzyka oklaski müzik alkış gülüşmeler tertawa
    смех смеётся смеется музыка аплодисменты шум кашель неразборчиво сміх музика оплески موسيقى تصفيق ضحك संगीत हँसी
    咳嗽声 叹气声 呼吸声 音乐声 背景音乐 杂音 噪声 听不清 咳払い ため息
    笑 笑声 笑聲 掌声 掌聲 音乐 音樂 咳嗽 噪音 叹气 拍手 音楽 笑い 笑い声 咳 음악 박수 웃음 기침 한숨 เพลง
    """
)
# These are ordinary words too, so they describe a sound only beside its source, or with an ending such as -ing.
_ACTIONS = _inflected(
    "slam ring knock bark buzz creak crash bang thud honk chime chirp rustle rattle rumble screech shatter splash blare"
    " squeak growl howl roar meow tick tap type rev clatter clang clink ding boo bleep crackle hiss echo vibrate slurp"
)
_SOURCES = word_set(
    """
    door doorbell phone telephone cellphone bell dog dogs cat bird birds baby child children man woman people crowd
    throat tongue he she they audience everyone all both
    car engine horn siren sirens alarm glass tires keyboard paper papers microphone mic wind
    rain thunder water traffic tv radio clock lip lips voice voices sound sounds explosion background distant loud soft
    long short deep deeply heavy heavily light gentle upbeat dramatic tense ominous theme intro outro piano and in on
    play plays playing continues stops fades opens closes shuts vocalized spoken non speech cross talk distance
    """
)
_SOUNDS = _VOCAL | _NAMES
_KNOWN = _SOUNDS | _ACTIONS | _SOURCES | _MANNERS
_SENTENCE_WORDS = word_set("i you he she it we they is are was were had has have be that which who not to")
_MOST_WORDS = 7


def words_of(text: str) -> list[str]:
    """Return the words in lower case. An underscore or a hyphen parts them, and digits are no part of them."""
    return re.findall(r"[^\s\d_.,;:!?/+*#<>()\[\]{}（）【】-]+", text.lower())


def names_sound(text: str) -> bool:
    """Return whether a text is nothing but the description of a sound. This suits marks that also hold spoken words.

    >>> [names_sound(text) for text in ("laughs", "phone rings", "ring", "the music stopped")]
    [True, True, False, False]
    """
    words = words_of(text)
    if not _KNOWN.issuperset(words):
        return False
    is_action = not _ACTIONS.isdisjoint(words) and (len(words) > 1 or words[0][2:].endswith("ing"))
    return is_action or not _SOUNDS.isdisjoint(words)


def mentions_sound(text: str) -> bool:
    """Return whether a text is a short phrase about a sound. This suits marks that seldom hold spoken words.

    >>> [mentions_sound(text) for text in ("a lorry honks twice", "door opens", "he had to laugh")]
    [True, True, False]
    """
    words = words_of(text)
    if names_sound(text):
        return True
    if not words or len(words) > _MOST_WORDS or not _SENTENCE_WORDS.isdisjoint(words):
        return False
    is_all_known = _KNOWN.issuperset(words) and (len(words) > 1 or words[0] in _MANNERS)
    return is_all_known or not (_SOUNDS.isdisjoint(words) and _ACTIONS.isdisjoint(words))


def is_sentence(text: str) -> bool:
    """Return whether a text reads like something said, and not like a description."""
    return text.endswith(("?", "!")) or not _SENTENCE_WORDS.isdisjoint(words_of(text))


def names_delivery(text: str) -> bool:
    """Return whether a text names a sound of the speaker's own voice, or a manner of speaking."""
    words = words_of(text)
    return _KNOWN.issuperset(words) and not (_VOCAL.isdisjoint(words) and _MANNERS.isdisjoint(words))
