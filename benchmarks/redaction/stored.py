"""What a stored record leaves readable. Unlike `detect`, it finds a known value again in other messages."""

import re
from collections import Counter
from types import SimpleNamespace

from benchmarks.redaction.records import Conversation
from hibernate.redact.redactor import Redactor


def score_records(scorer: SimpleNamespace, conversations: list[Conversation]) -> tuple[float, float]:
    """Return the percentages of listed values that are left readable, and of other text that is masked.

    Values count by occurrence, and other text by letters and digits. A record has no offsets, so a word
    that is masked in part counts as masked whole.
    """
    listed = left = other = masked = 0
    for conversation in conversations:
        texts = [text for _, text in scorer.strings(conversation)]
        record = Redactor().record(texts)
        if not isinstance(record, list):
            raise RuntimeError(f"The record of {conversation['id']} was withheld.")
        values = sorted({value["value"] for value in conversation["pii"]}, key=len, reverse=True)
        patterns = [scorer.value_re(value) for value in values]
        count_before, words_before = _split(texts, patterns)
        count_after, words_after = _split(record, patterns)
        listed, left = listed + count_before, left + count_after
        other, masked = other + _length(words_before), masked + _length(words_before - words_after)
    return 100 * left / listed, 100 * masked / other


def _split(texts: list[str], patterns: list[re.Pattern[str]]) -> tuple[int, Counter[str]]:
    """Return how often the patterns occur, and the words outside them."""
    text = re.sub(r"\\+[nrt]", " ", "\n".join(texts))  # Or the `n` of `\n` would hide the value after it.
    occurrences = sum(len(pattern.findall(text)) for pattern in patterns)
    for pattern in patterns:
        text = pattern.sub(" ", text)
    return occurrences, Counter(re.findall(r"[^\W_]+", text))


def _length(words: Counter[str]) -> int:
    return sum(len(word) * count for word, count in words.items())
