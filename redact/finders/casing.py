"""Give capitals back to English that is typed in one case, for the finders of names and addresses."""

from hibernate.redact.finders.street_words import TYPES_OF_STREET, TYPES_THAT_LEAD
from hibernate.redact.finders.unknown_names import is_coined
from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.words import class_of

_WORD = lazy_ascii(r"(?<![\w/@'\\$#=-])(?<![a-z]\.)[a-z]{1,24}+(?![\w/@(=]|\.\w|'(?!s\b)\w)")
_VOWEL = lazy_ascii(r"[aeiouy]")
_SLANG = (
    "dont cant wont didnt doesnt isnt wasnt havent hasnt couldnt wouldnt shouldnt thats whats youre theyre "
    "ive asap haha lol btw idk tbh imo omg plz pls thx nah yep yup gonna wanna gotta kinda sorta dunno elif"
)
_NOT_NAMES = frozenset(_SLANG.split())


def recased(text: str, view: str) -> str:
    """Return a view in lower case, with a capital for each word that is not ordinary English.

    A word that may be either, an initial or a type of street gets one only beside such a word.
    """
    view = view.lower()
    words = list(_WORD.finditer(view))
    classes = [_class(word[0], text[word.start() : word.end()]) for word in words]
    letters = bytearray(view.encode())
    for index, (word, kind) in enumerate(zip(words, classes, strict=True)):
        follows = index > 0 and classes[index - 1] in "ugsP" and words[index - 1].end() + 1 == word.start()
        leads = index + 1 < len(words) and classes[index + 1] in "ugs"
        leads = leads and words[index + 1].start() <= word.end() + 2
        if (
            kind in "ugspP"
            or (follows and (kind == "S" or word[0] in TYPES_OF_STREET))
            or (leads and (kind == "G" or word[0] in TYPES_THAT_LEAD))
            or (follows and leads and len(word[0]) == 1 and word[0] not in "ai")
        ):
            letters[word.start()] -= ord("a") - ord("A")
    return letters.decode()


def _class(word: str, written: str) -> str:
    if len(word) < 3 or word in _NOT_NAMES:
        return "w"
    if not written.replace("\u00e9", "").isascii():
        return "u"
    kind = class_of(word)
    is_jargon = kind == "u" and (len(_VOWEL.findall(word)) * 4 < len(word) or is_coined(word))
    return "w" if is_jargon else kind
