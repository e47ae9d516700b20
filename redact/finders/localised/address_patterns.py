"""Make the patterns for addresses from a language's words for streets, units and districts."""

from hibernate.redact.languages.definitions import NEVER, Language
from hibernate.redact.lazy_patterns import lazy

_START, _END = r"(?<![\w'/.-])", r"(?![A-Za-z\d])"
_CAPITALISED = r"(?:[a-z]{1,5}')?[A-Z][A-Za-z'-]{0,40}+"
_ABBREVIATED = rf"{_CAPITALISED}(?:(?<![A-Za-z]{{5}})\.)?"
_LOWER_CASE = r"[a-z][a-z'-]{0,30}+"
_FLOOR = r"(?:\d\d?(?:\.?[oa~]|\.|ere|eme|er|ste|de|ro|do|to|[enrt]))"


class AddressPatterns:
    """Every repetition in these is bounded, so a search takes linear time."""

    def __init__(self, language: Language) -> None:
        any_of, any_word = language.any_of, language.any_word
        self._language = language
        self._particle = rf"(?:{any_word('names.particles', 'addresses.name_links')}[ '])"
        self._unit = any_of("addresses.units")
        self._sign = rf"(?:(?:{any_of('addresses.number')}|[Nn]\.?[o~]|#)\.? ?)"
        self._postcode = rf"(?:{language.get('addresses.postcode')}){_END}"
        letter = r"(?: ?[A-Za-z](?![A-Za-z'.]| [a-z]{2}| [A-Z][a-z])|[A-Za-z](?![A-Za-z]))"
        self._house = (
            rf"\d{{1,5}}(?:\.\d{{3}})?(?:(?! ?{self._unit}\.? ?\d){letter})?"
            rf"(?: ?[/-] ?(?:\d{{1,4}}[A-Za-z]?|[A-Z]{{1,3}}|[a-z])){{0,3}}{_END}"
            rf"(?![:.]\d| ?[%$~]| {any_of('numbers.measures')})"
        )
        # Many streets are named after a date.
        date = rf"\d\d?(?:er|o|\.|-go)? {self._particle}?{any_word('months')}\b(?: {self._particle}?\d{{4}})?"
        word = rf"(?:{_ABBREVIATED}|[a-z]{{1,5}}\.|{date})"
        self._name = rf"{self._particle}{{0,3}}{word}(?:(?: |(?<=\.)){self._particle}{{0,3}}{word}){{0,5}}"
        self._label = (
            rf"(?:{self._sign}?(?:\d{{1,4}}(?:[A-Za-z]| [A-Z])?|[A-Z]{{1,3}}\d{{0,4}}|[a-z](?! [a-z]{{3}}))"
            rf"{_END}(?!\. ?{self._unit}))"
        )
        # Each has a flag for whether a word of the street has to be unusual.
        self.streets = [(lazy(one), False) for one in self._typed_streets()]
        self.streets += [(lazy(one), True) for one in self._bare_streets()]
        self.part = lazy(self._part())
        self.before = lazy(
            rf"(?:{self._unit}\.? {self._label}(?:,? |\n)){{1,3}}\Z|"
            rf"(?P<place>(?:{_CAPITALISED} )?{_CAPITALISED}), \Z"
        )
        cues = any_of(*(f"cues.{kind}" for kind in language.get("cues")))
        self.cue = lazy(rf"{cues}|(?i:e-?mail|fax|iban)\b")

    def _typed_streets(self) -> list[str]:
        """Return the patterns in which a word or a postcode shows that this is a street."""
        language, name, house, particle = self._language, self._name, self._house, self._particle
        kind, number = rf"{language.any_of('addresses.street_first')}\.? ?", rf",? ?{self._sign}?{house}"
        lower_name = rf"{particle}{{0,3}}{_LOWER_CASE}(?: {particle}{{0,3}}{_LOWER_CASE}){{0,2}}"
        numbered = rf"\d{{1,3}}[A-Za-z]?(?: [A-Za-z]{{1,5}})?(?=,? {self._sign})"
        after_number = (
            rf"{name}|{lower_name}(?= ?[,\n]| {self._postcode}| a | {self._unit})|"
            rf"{particle}{{0,3}}{_LOWER_CASE}(?: {particle}{{0,2}}[a-z][a-z'-]{{2,30}}+)?"
        )
        ending = rf"(?i:{'|'.join(language.phrases('addresses.street_last')) or NEVER})(?![A-Za-z])\.?"
        leading = (
            rf"(?:\de )?(?:(?=[A-Z]){particle}{{1,2}})?"
            rf"(?:{_ABBREVIATED} (?:{language.any_word('names.particles')} ){{0,2}}){{0,3}}"
        )
        units = rf"(?:,? (?:{_FLOOR} ?)?{self._unit}\.?(?: \w{{1,4}})?){{0,2}}"
        stem = rf"(?:[A-Za-z.-]{{3,40}}?|{_CAPITALISED} |[a-z]{{2,20}}er )"
        town, district = rf",?\s{{1,2}}{self._postcode} [A-Za-z]{{2}}", language.any_of("addresses.districts")
        return [
            rf"{kind}(?:(?:[a-z]{{1,12}} )??{name}|{numbered}){number}",
            rf"{_START}{self._sign}?{house}(?: (?:bis|ter))?,? {kind}(?:{after_number})",
            rf"{kind}{lower_name}{number}",
            rf"{kind}(?:{name}|\d{{1,6}}(?: \d\d){{0,2}}{_END})(?<!\.)(?<![A-Z]{{3}})",
            rf"{_START}{leading}{stem}{ending} ?{self._sign}?{house}",
            rf"{_START}(?=[A-Z\d]){name}{number}(?={units}{town})(?<!20\d\d)",
            rf"{district}\.? {name}(?:{number}|(?=,? {self._unit}|, {self._postcode}))",
            rf"{language.any_of('cues.ADDRESS')}[^\d\n\0]{{0,30}}?[ :*\n](?P<street>(?=[A-Z]){name}{number})",
        ]

    def _bare_streets(self) -> list[str]:
        """Return the patterns in which only a name shows it, as in a village that has no streets."""
        house, cue = self._house, self._language.any_of("cues.ADDRESS")
        link = self._language.any_word("addresses.links")
        ends = rf"(?<=\d/\d)|(?<=\d/\d\d)|(?=,? {self._unit}\.? ?\d|, [A-Z\d]| {link} [A-Z]|\.?$)"
        return [
            rf"{_START}(?=[A-Z\d]){self._name} (?!(?:19|20)\d\d\b){house}(?:{ends})",
            rf"{cue}(?: [a-z]{{2,5}}\b){{0,3}}:? (?P<street>{_LOWER_CASE} {house})",
            rf"{_START}{self._postcode} {_CAPITALISED}",
        ]

    def _part(self) -> str:
        """Return the pattern for one more part after a street, with the gap before it."""
        language, link = self._language, self._language.any_word("addresses.links")
        unit = (
            rf"{_FLOOR}? ?{self._unit}\.?:?(?: ?{self._label})?|{_FLOOR}(?<!\.)(?: ?[A-Z\d]a?)?{_END}|"
            rf"\d ?[A-Z]{_END}|{self._sign}{self._house}|(?<=-)\d{{1,3}}{_END}|(?<=\d )\d{{1,4}}(?=,)|"
            rf"(?<=[/-])[A-Z]{{2}}{_END}|(?<=[/-] )[A-Z]{{2}}{_END}"
        )
        between = rf"(?:(?<![A-Za-z]{{3}})\.)? (?:{self._particle}|sur |am |an |nad ){{0,2}}"
        place = rf"{_CAPITALISED}(?:{between}{_CAPITALISED}){{0,3}}"
        return (
            rf"(?P<gap>\.?,? ?[-/]? ?\n? ?)(?:{link} (?=\d))?"
            rf"(?:(?:(?i:c\.?p|cep|cap)\.?:? ?)?(?P<postcode>{self._postcode})(?![.,:/ -]\d)|{unit}|"
            rf"{language.any_of('addresses.districts')}\.? (?:{self._name}|{_LOWER_CASE})|\({place}\)|"
            rf"(?:{link} )?(?P<place>{place}|{_LOWER_CASE})(?![\w@:]))"
        )
