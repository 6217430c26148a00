"""The ways in which corpora and models name one language."""

import re

# A short code, then the ISO 639-2 and 639-3 codes and the English names that stand for it.
_TABLE = """
af afr afrikaans; am amh amharic; ar ara arb arabic; as asm assamese; az aze azj azerbaijani azeri; ba bak bashkir;
be bel belarusian; bg bul bulgarian; bn ben bengali; bo bod tib tibetan; br bre breton; bs bos bosnian; ca cat catalan;
cs ces cze czech; cy cym wel welsh; da dan danish; de deu ger german; el ell gre greek; en eng english;
eo epo esperanto; es spa spanish; et est ekk estonian; eu eus baq basque; fa fas per pes persian; fi fin finnish;
fo fao faroese; fr fra fre french; ga gle irish; gl glg galician; gu guj gujarati; ha hau hausa; haw hawaiian;
he heb iw hebrew; hi hin hindi; hr hrv croatian; ht hat haitian; hu hun hungarian; hy hye arm armenian;
id ind indonesian; ig ibo igbo; is isl ice icelandic; it ita italian; ja jpn japanese; jv jav jw javanese;
ka kat geo georgian; kk kaz kazakh; km khm khmer; kn kan kannada; ko kor korean; ky kir kyrgyz; la lat latin;
lb ltz luxembourgish; lg lug ganda; ln lin lingala; lo lao; lt lit lithuanian; lv lav lvs latvian; mg mlg malagasy;
mi mri mao maori; mk mkd mac macedonian; ml mal malayalam; mn mon khk mongolian; mr mar marathi; ms msa zlm zsm malay;
mt mlt maltese; my mya bur burmese myanmar; ne nep npi nepali; nl nld dut dutch; nn nno nynorsk;
no nor nob nb norwegian; oc oci occitan; or ori ory odia; pa pan punjabi; pl pol polish; ps pus pashto;
pt por portuguese; ro ron rum romanian; ru rus russian; rw kin kinyarwanda; sa san sanskrit; sd snd sindhi;
si sin sinhala; sk slk slo slovak; sl slv slovenian; sn sna shona; so som somali; sq sqi alb albanian; sr srp serbian;
su sun sundanese; sv swe swedish; sw swa swh swahili; ta tam tamil; te tel telugu; tg tgk tajik; th tha thai;
tk tuk turkmen; tl tgl fil tagalog filipino; tr tur turkish; tt tat tatar; ug uig uyghur; uk ukr ukrainian; ur urd urdu;
uz uzb uzn uzbek; vi vie vietnamese; wo wol wolof; xh xho xhosa; yi yid yiddish; yo yor yoruba; yue cantonese;
zh zho chi cmn chinese mandarin; zu zul zulu
"""
_CODES = {name: names[0] for names in map(str.split, _TABLE.split(";")) for name in names}


def language_code(language: str) -> str:
    """Return a language's short code, without its region or script. An unlisted language keeps its own name.

    >>> [language_code(each) for each in ("de-AT", "German", "deu", "cmn-script_simplified", "gsw", "")]
    ['de', 'de', 'de', 'zh', 'gsw', '']
    """
    primary = re.split("[-_]", str(language).strip().lower())[0]
    return _CODES.get(primary, primary)
