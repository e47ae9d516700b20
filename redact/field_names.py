"""Work out what the name of a field says about its value.

A name gives a *hint*: a kind, or one of the vaguer ones below. `kind_of` then checks it against the value.
"""

import re
from functools import lru_cache
from itertools import product

from hibernate.redact.characters import without_accents
from hibernate.redact.languages.field_words import DOUBT, in_english
from hibernate.redact.languages.lexicons import index, is_english
from hibernate.redact.spans import Guess
from hibernate.redact.words import UNKNOWN, class_of

BARE_NAME = "bare name"  # The name of a person or of a thing.
PERSON = "person"  # A name, an id or a whole profile.
TOKEN = "token"  # A credential, or a piece of a model's output.
MEASURE = "measure"  # A count or a price, which may equal a personal number by chance.
SOME_NUMBER = "some number"  # A person's record has it under a name that is not understood.
UNREAD = "unread"  # Its name is in a language that is not covered.
CERTAIN = "!"  # Before a kind, this means that the user has marked the whole field as personal.
MAX_NAME_CHARACTERS = 80
MAX_ENDING_WORDS = 4

ROLES = (
    "user usr customer cust client member patient employee emp passenger pax traveler traveller guest person "
    "people owner holder cardholder accountholder policyholder contact recipient sender author buyer payer "
    "payee beneficiary subscriber student applicant candidate spouse attendee caller assignee requester "
    "reporter reviewer approver committer submitter creator organizer participant guardian mother father "
    "dependent dependant insured claimant borrower guarantor cosigner signer signatory witness resident "
    "doctor physician practitioner nurse supervisor teacher shopper purchaser consignee addressee debtor "
    "creditor donor visitor invitee individual citizen voter renter landlord rider occupant nominee kin "
    "husband wife staff driver tenant manager profile"
)
THINGS = (
    "tool tooluse function func fn call product model agent signal file class module package plan service "
    "company companie organization organisation org brand category categorie tag variant hotel airline "
    "airport project repo repository command metric merchant vendor business employer department channel"
)
_OTHER_THINGS = (
    "item event table column field key type method host domain bucket queue app task job step city country "
    "state region bank store team group role dir folder path index db database schema branch param var node "
    "attr attribute arg variable test server cluster container image process thread logger topic resource "
    "device shop school course carrier campaign sheet document template property option source base code "
    "zone timezone stage workflow pipeline drug medication site page section feature font color pkg lib"
)
_NUMBER = "number num no nbr nr"
_ID = f"id identifier {_NUMBER}"


def _joined(firsts: str, seconds: str) -> str:
    """Return every first word joined to every second word, with a space after each pair."""
    return " ".join(map("".join, product(firsts.split(), seconds.split()))) + " "


# In English the last words say what a field holds: `billing_email` is an email, `email_count` is not.
# They are written without spaces, so `zip_code` and `zipcode` are the same. The longest ending wins.
_ENDINGS = {
    MEASURE: "count price amount total cents cost balance size length limit quantity qty tokens seconds ms "
    "port status lineno prompttoken completiontoken salary fee rate score weight height",
    "EMAIL": "email mail emailaddress emailaddr mailaddress emailid eml mailto",
    "IP": "ip ipv ipaddr ipaddress ipvaddress remoteaddr remoteaddress forwardedfor",
    "PHONE": "phone telephone cellphone mobilephone homephone workphone phonenumber mobile mob cell tel fax "
    "msisdn whatsapp landline ph phn sms callerid telecom pager "
    + _joined("contact callback from to day evening", _NUMBER),
    "DOB": "dob birth birthdate birthday birthyear birthdt dateofbirth born bornon bornat borndate bday "
    "bdate yob",
    "POSTCODE": "zip zipcode postcode postalcode postal postalcd plz cep eircode pincode",
    "CVV": "cvv cvc csc cvn ccv securitycode seccode cardcode cardcid cardverification cardverificationcode",
    "CARD_LAST4": "lastfour lastdigit ending endingin endswith cardsuffix cardtail cardend cardmask",
    "PAYMENT_ID": "paymentmethod paymentinstrument defaultsource fundingsource wallet paypal upi vpa "
    "giftcard walletaddress "
    + _joined("payment paymentmethod paymentsource card wallet paypal upi mandate instrument", "id token ref")
    + _joined("billing paymentintent voucher giftcard", "id code")
    + "cardfingerprint",
    "CARD": "card creditcard debitcard cc pan ccn primaryaccountnumber " + _joined("card cc", _NUMBER),
    "IBAN": "iban",
    "ACCOUNT": "account acct bankaccount sortcode routing aba bsb ifsc ifsccode clabe bban "
    + _joined("account acct acc routing transit", _NUMBER),
    "SSN": "ssn socialsecurity ssnlastfour socsec ssnumber",
    "GOV_ID": "passport nationalinsurance socialinsurance tin itin ein nino nin sin nhs npi nric cpf curp "
    "dni nif nie bsn pesel tfn aadhar aadhaar personnummer idcard identitycard pancard dl medicare medicaid "
    "licenseplate licenceplate numberplate vehicleplate "
    "identitydocument iddocument traveldocument knowntravelernumber "
    + _joined("driver drivers driving", "license licence lic")
    + _joined("passport national tax taxpayer government gov govt voter state personal vat medicare", _ID)
    + _joined(
        "license licence id identity identification ni visa permit plate registration document", _NUMBER
    ),
    "SECRET": "password passwd passphrase passcode pass pwd pw pin otp totp secret credential authorization "
    "cookie jwt securityanswer secretanswer mnemonic seedphrase "
    + _joined("api access secret private signing encryption license store vault auth master account", "key")
    + _joined("access refresh auth api bearer session id csrf reset bot", "token")
    + _joined("verification recovery backup otp mfa auth access", "code"),
    TOKEN: "token",
    "USER_ID": "login uid mrn screenname twitterhandle userhandle loginname loginid medicalrecord "
    + "frequentflyer wechat wechatid weixin qq lineid "
    + _joined(f"{ROLES} loyalty membership", f"{_ID} uuid guid ref reference code key")
    + _joined("account acct", "id uuid ref")
    + _joined("frequentflyer policy medicalrecord insurance rewards badge payroll", _ID),
    "ADDRESS": "address addr street streetname streetaddress apartment apt suite shipto billto deliverto "
    "residence domicile pobox addressline birthplace placeofbirth " + _joined("house building flat", _NUMBER),
    "": _joined(f"{THINGS} {_OTHER_THINGS}", "name")
    + _joined("mac memory server host base bind listen contract web socket local", "address addr")
    + _joined("next page continuation pagination stop pad eos bos", "token"),
    BARE_NAME: "name nm displayname alias nombre nom",
    "NAME": "surname forename nickname fname lname mname "
    + _joined(f"{ROLES} first last full given family middle maiden nick legal preferred real", "name nm")
    + _joined("f l sur billing shipping birth child partner parent emergency printed", "name"),
    PERSON: f"{ROLES} assignedto attn "
    + _joined("created updated modified approved signed requested reported booked submitted reviewed", "by"),
}
_HINT_BY_ENDING = {ending: hint for hint, endings in _ENDINGS.items() for ending in endings.split()}
_HINT_BY_ENDING |= {"username": "USER_ID", "usrname": "USER_ID", "profilename": BARE_NAME}
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_MEASURE_OR_FLAG = re.compile(r"(max|min|num|n|total|number of|is|has|use|allow|require|show) ")
# As in databases' columns and banks' messages.
_ABBREVIATIONS = {"cd": "code", "adr": "addr", "pst": "post", "pstl": "postal", "nb": "number", "ln": "line"}
_ABBREVIATIONS |= {"phne": "phone", "brth": "birth", "frst": "first", "lst": "last", "psprt": "passport"}
_FILLER = re.compile(
    r" (\d+|(number|num|no|nbr|nr|value|digit|line|detail)s?|str|text|raw|list|hash|home|work|primary|"
    r"secondary|first|last|one|two|info|information|data|masked|formatted|full|plain|old|new|e|c|"
    r"(on|of|for|at|in) \w+)$"
)


def hint_of(name: str) -> str:
    """Return the hint that a field's name gives, or an empty string."""
    return _hint_of(name[-MAX_NAME_CHARACTERS:])


def words_of(name: str) -> str:
    """Split a name into lower-case words, so that `billingEmail` and `billing_email` are the same."""
    return _split(name[-MAX_NAME_CHARACTERS:])


@lru_cache(maxsize=4096)
def _split(name: str) -> str:
    return " ".join(_WORD.findall(without_accents(name))).lower().replace("last 4", "last four")


def meaning_of(name: str, *, is_foreign: bool = False) -> str:
    """Return a name's words, in English if they are another language's.

    `is_foreign` says that it is, even if its words look English, as `via` and `cap` do.
    """
    return _meaning_of(name[-MAX_NAME_CHARACTERS:], is_foreign)


@lru_cache(maxsize=4096)
def _meaning_of(name: str, is_foreign: bool) -> str:
    words = _split(name)
    if name.isascii() and not is_foreign and not any(map(_may_be_foreign, words.split())):
        return words
    # An English word may be what the name is about, as in `kunden_email`.
    return (_english_hint(words) in ("", MEASURE, BARE_NAME, PERSON) and in_english(name)) or words


def is_unfamiliar(name: str) -> bool:
    """Tell whether a name has no words, or has one that is not English."""
    return not (words := words_of(name).split()) or not all(map(_is_english, words))


def _may_be_foreign(word: str) -> bool:
    """Tell whether a word is in another language's field names, or may be a compound of such words."""
    return word.encode() in index().fields or (
        len(word) > 7 and class_of(word) == UNKNOWN and not _is_english(word)
    )


def _is_english(word: str) -> bool:
    if len(word) < 2 or word.isdigit() or word in _HINT_BY_ENDING:
        return True
    return is_english(word) if len(word) > 3 else class_of(word) in "wrGS"


@lru_cache(maxsize=4096)
def _hint_of(name: str) -> str:
    hint = _english_hint(meaning := _meaning_of(name, False))
    return Guess(hint) if meaning.startswith(DOUBT) else hint


def _english_hint(name: str) -> str:
    words = name.rstrip("0123456789 ").split()
    return _hint_of_words(" ".join(_ABBREVIATIONS.get(word, word) for word in words))


@lru_cache(maxsize=4096)
def _hint_of_words(words: str) -> str:
    if _MEASURE_OR_FLAG.match(words):
        return MEASURE
    if words.startswith(("name on ", "name as ")):
        return "NAME"
    last_words = words.split()[-MAX_ENDING_WORDS:]
    for first in range(len(last_words)):
        ending = "".join(last_words[first:])
        for singular in (ending, ending.removesuffix("s"), ending.removesuffix("es")):
            if singular in _HINT_BY_ENDING:
                return _HINT_BY_ENDING[singular]
    shorter = _FILLER.sub("", words)
    hint = _hint_of_words(shorter) if shorter != words else ""
    # `user_text` is what a user wrote, and `name_last` is surer than `name`.
    if hint == PERSON and words.endswith((" text", " str", " raw", " line", " value")):
        return ""
    return "NAME" if hint == BARE_NAME and words.endswith((" first", " last", " full")) else hint
