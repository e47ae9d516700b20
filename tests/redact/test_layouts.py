"""Records in many layouts. Each personal value is written between « and »; all else must stay readable."""

# ruff: noqa: E501 - a record reads best unbroken

import json
import re

import pytest

from hibernate.redact import detect
from hibernate.redact.redactor import Redactor

JSON_RECORDS = {
    "crm": """{"Id": "0035g", "FirstName": "«Thandeka»", "LastName": "«Stone»", "MobilePhone": "«07700 900123»",
        "MailingStreet": "«Rear cottage»", "MailingCity": "«Ely»", "MailingPostalCode": "«CB7 4DL»",
        "Birthdate": "«1980-02-01»", "LeadSource": "Web", "SSN__c": "«219099999»"}""",
    "abbreviations": """{"emp_no": "«E-2291»", "fname": "«hope»", "lname": "«long»", "birth_dt": "«19800201»",
        "ph": "«5550147»", "addr1": "«9 the green»", "acct_nbr": "«00123456»", "dl_num": "«D123-456»",
        "hired": "2020-01-06", "dept_name": "Legal"}""",
    "fhir": """{"resourceType": "Patient", "id": "«pat-77»", "identifier": [{"use": "usual", "value": "«12345»"}],
        "name": [{"use": "official", "family": "«Winter»", "given": ["«Sky»", "«Blue»"]}], "gender": "other",
        "telecom": [{"system": "phone", "value": "«(03) 5555 6473»"}, {"system": "email", "value": "«a@b.io»"}],
        "birthDate": "«1974-12-25»", "address": [{"use": "home", "line": ["«534 Erewhon»"], "postalCode": "«3999»"}]}""",
    "card": """{"id": "«pm_1NvX8s2eZvKY»", "object": "payment_method", "customer": "«cus_9s6XKzkNRiz8i3»",
        "billing_details": {"name": "«Rain Winter»", "address": {"line1": "«1 Mill»", "country": "US"}},
        "card": {"brand": "visa", "exp_month": "08", "exp_year": "2030", "last4": "«4242»", "funding": "credit",
        "fingerprint": "«Xt5EWLLDS7FJjR1c»", "checks": {"cvc_check": "pass"}}}""",
    "shop": """{"name": "#1001", "browser_ip": "«203.0.113.7»", "line_items": [{"name": "Oak Table", "sku": "T1"}],
        "shipping_address": {"name": "«Summer Field»", "address1": "«Chestnut 92»", "zip": "«40202»"}}""",
    "ticket": """{"subject": "Printer on fire", "requester_id": "«20978392»", "requester": {"name": "«Dusty»"},
        "via": {"source": {"from": {"address": "«d@x.org»", "name": "«Dusty»"}}}, "status": "open"}""",
    "chat": """{"type": "message", "user": "«U012AB3CD»", "ts": "1512085950.000216", "channel": {"name": "general"},
        "profile": {"real_name": "«Egon S»", "display_name": "«spengler»", "title": "Scientist"}}""",
    "code host": """{"name": "Hello-World", "owner": {"login": "«octocat»", "type": "User"}, "language": "Ruby",
        "commit": {"sha": "6dcb09b5b57875f334f61aebed695e2e4193db5e", "author": {"name": "«Mona Octo»"}}}""",
    "labelled values": """[{"field": "ssn", "value": "«219099999»"}, {"name": "Date of birth", "value": "«1/2/80»"},
        {"key": "colour", "value": "red"}, {"question": "What is your last name?", "answer": "«Stone»"}]""",
    "pairs": """[["Authorization", "«Basic abc»"], ["Accept", "text/html"]]""",
    "rows": """[["surname", "plan", "zip"], ["«Stone»", "gold", "«97301»"], ["«Field»", "free", "«10001»"]]""",
    "columns": """{"columns": ["sku", "cvv"], "rows": [["A1", "«737»"], ["B2", "«123»"]]}""",
    "bare names": """[{"name": "«Oluwaseun Adeyemi»"}, {"name": "«Will Brown»"}, {"name": "«王伟»"},
        {"name": "Desk Lamp"}, {"name": "get_weather"}]""",
    "bank": """{"acct": {"holder": "«R. Stone»", "number": "«12345678»", "currency": "GBP"}, "sortCode": "«20-00-00»",
        "cc": {"num": "«4000 1234 5678 9011»", "exp": "12/29", "code": "«123»"}, "last_4_digits": "«0005»"}""",
    "documents": """{"documents": [{"type": "passport", "number": "«X1234567»", "expires": "2031-01-01"}],
        "emergencyContact": {"name": "«Pat»", "relation": "spouse", "tel": "«555 0147»"}, "taxId": "«12-3456789»"}""",
    "keyed by id": """{"users": {"«u-20391»": {"name": "«Rain»", "tier": "gold"}}, "«a@x.org»": true}""",
    "nested": r"""{"arguments": "{\"last_name\": \"«Stone»\", \"note\": \"hi\\n«a@x.org»\", \"n\": 2}"}""",
    "escapes": r"""{"note": "\ud83c\udf35 \"«Jos\u00e9 Mu\u00f1oz»\"\n«a\u0040x.org»\\"}""",
    "repeated": """{"last_name": "«Stone»", "memo": "ask «Stone» about 97301", "ref": "«A-77120»", "mrn": "«A-77120»"}""",
}
OTHER_RECORDS = {
    "csv": 'id,surname,dob,plan,street\n1,«Stone»,«1980-02-01»,gold,"«9 Mill, rear»"\n2,«Field»,«1975-01-09»,free,\n',
    "tsv": "sku\tcard number\tcvv\nA1\t«4000123456789011»\t«737»",
    "markdown": "| Last name | Seat | Passport |\n|---|---|---|\n| «Stone» | 4A | «X1234567» |\n",
    "markdown pairs": "| Field | Value |\n|---|---|\n| Surname | «Stone» |\n| Seat | 4A |\n",
    "yaml": "user:\n  first_name: «Rain»\n  username: «rstone»\n  zip: «97301»\n  password: «swordfish»\n  plan: gold",
    "xml": '<p><LastName>«Stone»</LastName><Plan>gold</Plan><v name="dob">«1/2/80»</v><c cvv="«737»"/></p>',
    "html": '<input name="surname" type="text" value="«Stone»">',
    "form": "Full name: «RAIN STONE»\nD.O.B.: «01 Feb 1980»\nAccount #: «00123456»\nAddress: «9 mill lane, ely»\nSeat: 4A",
    "query": "POST /pay?first_name=«Rain»&zip=«97301»&cvv=«737»&page=2",
    "log": "2024-05-08 14:32:07 INFO login user=«rstone» ip=«203.0.113.7» customer_id=«88213» took=31ms",
    "headers": "From: «Rain Stone» <«rs@x.org»>\nSubject: Invoice 2291\nDate: Mon, 6 May 2024 10:00:00 +0200",
    "sql": "INSERT INTO t (id, surname, cvv) VALUES (1, '«Stone»', «737»), (2, '«Field»', NULL);",
    "dict": "KeyError in {'user': {'id': «5521», 'name': '«rain»'}, 'items': [{'name': 'Lamp', 'price': 3}]}",
    "dataclass": "Customer(name='«Rain»', born=datetime.date(«1980, 2, 1»), card=Card(number='«4000 1234»'), n=2)",
    "cut short": 'Got 400: {"address": {"line": "«Rose Cottage»", "country": "UK"}, "passenger": {"name": "«Sky»", "se',
    "json lines": '{"surname": "«Stone»"}\n{"surname": "«Field»", "seat": "4A"}\n',
    "environment": "DB_PASSWORD=«hunter2»\nDB_PORT=5432\nexport API_KEY='«abc»'",
}


def split(marked):
    return re.sub("[«»]", "", marked), re.findall("«(.*?)»", marked, re.DOTALL)


@pytest.mark.parametrize("layout", [*JSON_RECORDS, *OTHER_RECORDS])
def test_exactly_the_personal_values_are_found(layout):
    text, values = split((JSON_RECORDS | OTHER_RECORDS)[layout])
    assert [text[start:end] for start, end, _ in detect(text)] == values


@pytest.mark.parametrize("layout", sorted(set(JSON_RECORDS) - {"escapes"}))
def test_the_same_records_as_objects_leak_nothing(layout):
    text, values = split(JSON_RECORDS[layout])
    record = json.dumps(Redactor().record(json.loads(text)), ensure_ascii=False)
    assert [value for value in values if re.search(rf"\b{re.escape(value)}\b", record)] == []


def test_only_the_number_of_a_card_is_a_card_and_only_its_code_a_cvv():
    card = {"id": "c_81723", "number": "4000 1234", "cvc": "737", "holder": "Rain", "exp_year": "2030"}
    text = json.dumps({"card": card, "verification_code": "1234", "pan": "ABCPE1234F"})
    assert [kind for _, _, kind in detect(text)] == ["PAYMENT_ID", "CARD", "CVV", "NAME", "SECRET", "GOV_ID"]


def test_a_bare_json_number_is_left_for_the_redactor_to_quote():
    assert detect('{"zip": 97301}') == []
    assert Redactor().text('{"zip": 97301}') == '{"zip": "<POSTCODE_1>"}'


def test_a_chat_messages_id_is_not_its_speakers():
    id, redactor = "5b0e7c1e-8f0a-4d55-9a57-0c2f6f1d7a11", Redactor()
    assert redactor.record({"role": "user", "content": "Hi.", "id": id, "name": "Ada Lovelace"}) == {
        "role": "user",
        "content": "Hi.",
        "id": id,
        "name": "<NAME_1>",
    }
    assert redactor.record({"role": "user", "id": id})["id"] == "<USER_ID_1>"
