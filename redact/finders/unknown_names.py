"""Judge a capitalised word that no list has. In ordinary English prose, it is most often someone's name."""

from hibernate.redact.lazy_patterns import lazy_ascii
from hibernate.redact.words import class_of

LOOK_AROUND = 60
MIN_LETTERS = 4

# None of these is a word in another language that is written in Latin letters and has capitalised nouns.
ENGLISH = lazy_ascii(
    r"(?i)\b(?:the|and|you|your|my|our|his|she|they|with|for|this|that|it is|please|at|from|have|has|had|who|"
    r"about|but|would|could|can|been|were|are|is (?:from|not|still)|as a|to (?:be|get|me|us|him|her|them)|"
    r"I (?:will|am|was|need|want|think)|I'm|after|before|when|what|where|there|was [a-z]+ed)\b"
)
_TECHNICAL = lazy_ascii(
    r"[`_={}|\\]|\w\(|\]\(|::|:\n  |\b(?:def|import|return) |"
    r"[a-z]{2}[A-Z][a-z]|[a-z]\.[a-z]{2}|(?<![\d.])\d+\.\d+\.\d++(?!\.\d)| --?[a-z]|"
    r"\b(?:API|CLI|SDK|SQL|HTTP|JSON|"
    r"server|version|install\w*|config\w*|deploy\w*|library|module|plugin|database|cluster|framework|"
    r"function|compile\w*|software|runtime|workers?|Python|mg)\b"
)
_BEFORE_A_THING = lazy_ascii(
    r"(?i)(?:\b(?:in|at|on|near|from|into|via|the|an?|my|your|our|their|its|some|any|this|new|per|use[sd]?|using|"
    r"tak(?:e|es|ing)|runs?|running|buy|bought|visit\w*|(?:city|town|village|university) of|"
    r"(?:fl[yi]\w*|flew|go|going|went|mov\w+|travel\w*|trip|switch\w*|upgrad\w+|welcome) to) |\d |[-#*] ?)\Z"
)
# If the word before it in a list is a name, the rule for lists takes this one too.
_LISTED = lazy_ascii(r"[a-z,] [A-Z][a-z]+(?:,|,? and|,? or) \Z")
_WORD_BEFORE, _WORD_AFTER = lazy_ascii(r"\b[A-Za-z][a-z]*,? \Z"), lazy_ascii(r"(?:'s|,)? [a-z]")
_DEED = lazy_ascii(r" (?:[a-z]{3,}ed|sent|left|took|gave|made|paid|came|went|got|saw|met|knew|knows|wants)\b")
_VERBS = ("by", "ask", "tell", "telling", "met", "thank", "invite", "invited", "owe", "owes", "remind")
_DONE_TO = (*(f" {verb} " for verb in _VERBS), "Ask ", "Tell ", "Invite ", "Remind ")
_FIRST_WORD = lazy_ascii(
    r"\b(?:When|While|If|And|But|So|Then|Since|After|Before|Because|Once|Until|Yesterday|Today|Is|Was|Has|Did|"
    r"Does|Can|Could|Would|Should|Maybe|Only|Even|Poor|Ask|Tell|Call|Meet|Let|Give|Invite|Remind|With|For) \Z"
)
_OWNS = lazy_ascii(r"'s [a-z]")
_SORTED_BY = lazy_ascii(r"(?i)(?:sort|filter|group|order|search|pa[iy]|ship|follow|replac)\w* by \Z")
_PREFIX = lazy_ascii(r"(?:un|re|de|pre|non|sub|auto|multi|over|under|mis|inter|co)(?=.{4})")
_SUFFIX = lazy_ascii(r"(?<=.{4})(?:s|ed|ing|able|ly|ness|less|ment|ify|i[sz](?:e[drs]?|ing|ation))$")
_COINED = lazy_ascii(r"(?:ing|tions?|ment|ness|able|ify|i[sz]e[dr]?|ware|ism|ists?|ology|itis|mab)$")


def is_name(view: str, start: int, end: int) -> bool:
    """Tell whether an unknown word stands where a name would, in English about everyday things."""
    first, last = max(0, start - LOOK_AROUND), end + LOOK_AROUND
    return (
        end - start >= MIN_LETTERS
        and bool(_WORD_AFTER.match(view, end) or _WORD_BEFORE.search(view, first, start))
        and not _BEFORE_A_THING.search(view, first, start)
        and not _LISTED.search(view, first, start)
        and bool(ENGLISH.search(view, first, last))
        and not is_technical(view, start, end)
        and not is_coined(view[start:end].lower())
    )


def follows_first_word(view: str, start: int, end: int) -> bool:
    """Tell whether the only capital beside a word is the one that begins its sentence: "When Ayberk came"."""
    is_last = not (view[end : end + 1] == " " and view[end + 1 : end + 3].istitle() and view[end + 1] != "I")
    return is_last and bool(_FIRST_WORD.search(view, max(0, start - 16), start))


def acts_as_person(view: str, start: int, end: int) -> bool:
    """Tell whether a name that is also a word, such as Mason, owns or does something, or is dealt with."""
    first = max(0, start - LOOK_AROUND)
    if not _OWNS.match(view, end):
        if not view[start - 2 : start - 1].islower():  # A sentence's first word has a capital anyway.
            return False
        if not (_DEED.match(view, end) or view.endswith(_DONE_TO, 0, start)):
            return False
    return bool(ENGLISH.search(view, first, end + LOOK_AROUND)) and not (
        _BEFORE_A_THING.search(view, first, start)
        or _SORTED_BY.search(view, first, start)
        or is_technical(view, start, end)
    )


def is_technical(view: str, start: int, end: int) -> bool:
    """Tell whether the text around a word is about software or medicine, whose products no list has."""
    return bool(_TECHNICAL.search(view, max(0, start - 2 * LOOK_AROUND), end + 2 * LOOK_AROUND))


def is_coined(word: str) -> bool:
    """Tell whether a word in lower case is built as English words are, like "deserializing" or "webhooks"."""
    if _COINED.search(word):
        return True
    stems = {_SUFFIX.sub("", word), word[prefix.end() :] if (prefix := _PREFIX.match(word)) else word}
    return any(class_of(stem) == "w" for stem in stems) or any(
        class_of(word[:at]) == "w" == class_of(word[at:]) for at in range(4, len(word) - 3)
    )
