"""Records in layouts that the public data lacks, shaped as business systems write them.

A language model wrote the layouts and chose which values count as personal, without sight of any
detector's rules or results. The values come from Faker. Cities, countries, employers, and the ids of
orders, tickets and events count as harmless.
"""

# One line for each group of fields keeps a layout on one screen.
# fmt: off

import csv
import io
import json
from collections.abc import Callable, Iterable
from xml.sax.saxutils import escape

from benchmarks.redaction.invented import Draw

Layout = Callable[[Draw], object]
LAYOUTS: list[Layout] = []


def layout(make: Layout) -> Layout:
    LAYOUTS.append(make)
    return make


def to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _to_csv(rows: Iterable[Iterable[object]], delimiter: str = ",") -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


@layout
def crm_contact(d: Draw) -> object:
    p, owner = d.person(), d.person()
    return {
        "attributes": {"type": "Contact"}, "Salutation": d.one_of("Mr.", "Ms.", "Dr."),
        "FirstName": p.first(), "LastName": p.last(), "Title": "Head of Procurement", "Email": p.email(),
        "MobilePhone": p.phone(), "MailingStreet": p.street(), "MailingCity": p.city,
        "MailingPostalCode": p.postcode(), "Birthdate": p.born(), "LeadSource": "Trade Show",
        "Account": {"Name": d.company(), "Industry": "Logistics"}, "Owner": {"Name": owner.name()},
        "Loyalty_Number__c": p.coded("USER_ID", "LY%#######"), "LastModifiedDate": d.time(),
    }


@layout
def marketing_contact(d: Draw) -> object:
    p = d.person()
    properties = {
        "firstname": p.first(), "lastname": p.last(), "email": p.email(), "mobilephone": p.phone(),
        "company": d.company(), "lifecyclestage": "opportunity", "address": p.street(), "zip": p.postcode(),
        "hs_analytics_num_visits": str(d.number(1, 90)),
    }
    return {
        "portalId": d.number(100_000, 999_999), "addedAt": d.epoch() * 1000,
        "properties": [{"property": name, "value": value} for name, value in properties.items()],
    }


@layout
def hr_employee(d: Draw) -> object:
    p, manager, kin = d.person(), d.person(), d.person()
    return {
        "employeeNumber": p.coded("USER_ID", "E%#####"),
        "legalName": {"given": p.first(), "family": p.last()},
        "dateOfBirth": p.born(), "nationalId": p.government_id(), "workEmail": p.email(),
        "jobTitle": d.one_of("Staff Engineer", "Payroll Specialist"), "department": "Operations",
        "hireDate": d.day(), "reportsTo": manager.name(), "costCenter": d.code("CC-####"), "fte": 1.0,
        "emergencyContact": {"name": kin.name(), "relationship": "Spouse", "tel": kin.phone()},
    }


@layout
def payroll_row(d: Draw) -> object:
    p = d.person()
    return {
        "EMP_NO": int(p.coded("USER_ID", "%#####")), "EMP_FNAME": p.first(), "EMP_LNAME": p.last(),
        "SSN": p.coded("GOV_ID", "4%#-%#-%###"), "BIRTH_DT": p.born("%Y%m%d"), "ADDR_LN_1": p.street(),
        "ZIP_CD": p.postcode(), "DD_ACCT_NBR": p.coded("ACCOUNT", "##########"), "PAY_GRP": "BW1",
        "GROSS_AMT": d.price(), "PAY_END_DT": d.time("%Y%m%d"), "STATUS_CD": "A",
    }


@layout
def job_application(d: Draw) -> object:
    p, recruiter, referee = d.person(), d.person(), d.person()
    return {
        "application_id": d.uuid(), "job": {"name": "Senior Data Analyst", "req": d.code("REQ-####")},
        "candidate": {
            "name": p.name(), "phone_numbers": [{"value": p.phone(), "type": "mobile"}],
            "email_addresses": [{"value": p.email(), "type": "personal"}],
        },
        "recruiter": recruiter.name(), "stage": "Technical Screen", "applied_at": d.time(),
        "feedback": f"{p.first()} was strong on SQL. Reference is {referee.name()}, {referee.phone()}.",
    }


@layout
def fhir_patient(d: Draw) -> object:
    p, doctor = d.person(), d.person()
    return {
        "resourceType": "Patient", "meta": {"versionId": "3", "lastUpdated": d.time()},
        "identifier": [{"type": {"text": "Medical record number"}, "value": p.coded("USER_ID", "%#######")}],
        "name": [{"use": "official", "family": p.last(), "given": [p.first()]}],
        "telecom": [{"system": "phone", "value": p.phone()}, {"system": "email", "value": p.email()}],
        "birthDate": p.born(),
        "address": [{"line": [p.street()], "city": p.city, "postalCode": p.postcode()}],
        "generalPractitioner": [{"display": f"Dr. {doctor.name()}"}], "active": True,
    }


@layout
def clinic_visit(d: Draw) -> object:
    p, kin = d.person(), d.person()
    return {
        "enc_id": d.uuid(), "pt_name": f"{p.last()}, {p.first()}", "mrn": p.coded("USER_ID", "00%#####"),
        "dob": p.born("%m/%d/%Y"), "visit_dt": d.time("%m/%d/%Y"), "icd10": ["E11.9", "I10"],
        "meds": [{"name": "Metformin", "dose": "500 mg"}, {"name": "Lisinopril", "dose": "10 mg"}],
        "note": f"Pt seen for follow-up, BP 132/84. Daughter {kin.name()} drives; call her on {kin.phone()}.",
    }


@layout
def insurance_claim(d: Draw) -> object:
    p, other = d.person(), d.person()
    return {
        "ClaimRef": d.code("CLM-####-#####"), "DateOfLoss": d.day(), "Peril": "Collision",
        "Policyholder": {
            "FullName": p.name(), "DOB": p.born("%d/%m/%Y"), "MemberId": p.coded("USER_ID", "???%########"),
            "DriversLicenseNo": p.coded("GOV_ID", "?%######"), "Residence": p.address(),
        },
        "Vehicle": {"Make": "Toyota", "Model": "Corolla", "Year": 2019}, "Reserve": d.price(),
        "Narrative": f"Insured was hit from behind. The other driver, {other.name()}, admits fault.",
    }


@layout
def bank_transfer(d: Draw) -> object:
    payer, payee = d.person(), d.person()
    return {
        "transactionId": d.uuid(), "bookingDate": d.day(), "bankTransactionCode": "PMNT-ICDT-ESCT",
        "transactionAmount": {"currency": "EUR", "amount": str(d.price())},
        "debtorName": payer.name_in_capitals(), "debtorAccount": {"iban": payer.iban()},
        "creditorName": payee.name(), "creditorAccount": {"iban": payee.iban()},
        "remittanceInformationUnstructured": d.code("Invoice INV-#####"),
    }


@layout
def linked_bank_account(d: Draw) -> object:
    p = d.person()
    return {
        "request_id": d.uuid(), "institution": "First Platypus Bank",
        "accounts": [{
            "name": "Everyday Checking", "subtype": "checking", "mask": p.coded("CARD_LAST4", "####"),
            "balances": {"available": d.price(), "iso_currency_code": "USD"},
            "numbers": {"account": p.coded("ACCOUNT", "%###########")},
            "owners": [{
                "names": [p.name()], "emails": [{"data": p.email(), "primary": True}],
                "phone_numbers": [{"data": p.coded("PHONE", "415%######"), "type": "home"}],
            }],
        }],
    }


@layout
def identity_check(d: Draw) -> object:
    p = d.person()
    return {
        "check_id": d.uuid(), "result": "clear", "sdk_version": d.version(), "score": d.number(70, 99) / 100,
        "document": {
            "type": "passport", "number": p.coded("GOV_ID", "?%#######"), "issuing_country": p.country,
            "surname": p.last(), "forenames": p.first(), "born_on": p.born("%d %b %Y"), "expires_on": d.day(),
        },
        "tin": p.government_id(), "device": {"ip": p.ip(), "os": "iOS 17.4"},
    }


@layout
def charge_webhook(d: Draw) -> object:
    p = d.person()
    charge = {
        "id": p.opaque("PAYMENT_ID", "ch_", 24), "object": "charge", "amount": d.number(500, 90_000),
        "currency": "usd", "customer": p.opaque("USER_ID", "cus_", 14),
        "payment_method": p.opaque("PAYMENT_ID", "pm_", 24), "receipt_email": p.email(),
        "billing_details": {"name": p.name(), "address": {"line1": p.street(), "postal_code": p.postcode()}},
        "payment_method_details": {"card": {"brand": "visa", "last4": p.coded("CARD_LAST4", "####")}},
        "description": d.product(), "paid": True,
    }
    return {"type": "charge.succeeded", "created": d.epoch(), "data": {"object": charge}}


@layout
def card_authorisation(d: Draw) -> object:
    p = d.person()
    return {
        "merchantAccount": "WebshopECOM", "reference": d.code("ORD-######"),
        "amount": {"value": d.number(500, 90_000), "currency": "GBP"},
        "paymentMethod": {
            "type": "scheme", "number": p.card(), "cvc": p.coded("CVV", "###"),
            "holderName": p.name_in_capitals(),
        },
        "shopperReference": p.coded("USER_ID", "S%#######"), "shopperEmail": p.email(), "shopperIP": p.ip(),
    }


@layout
def billing_row(d: Draw) -> object:
    p = d.person()
    return {
        "cust_no": int(p.coded("USER_ID", "%######")), "cust_nm": p.name(), "cc_num": int(p.card()),
        "sec_code": int(p.coded("CVV", "%##")), "ph_no": int(p.coded("PHONE", "312%######")),
        "bill_addr": p.street(), "bill_zip": int(p.coded("POSTCODE", "%####")), "plan_nm": "Family Unlimited",
        "inv_no": d.number(100_000, 999_999), "bal_due": d.price(), "upd_ts": d.epoch(),
    }


@layout
def shipping_label(d: Draw) -> object:
    p, neighbour = d.person(), d.person()
    return {
        "Shipment": {
            "Service": {"Code": "03", "Description": "Ground"}, "Shipper": {"Name": d.company()},
            "ShipTo": {
                "AttentionName": p.name(), "Phone": {"Number": p.phone()},
                "Address": {"AddressLine": [p.street()], "City": p.city, "PostalCode": p.postcode()},
            },
            "Package": {"Weight": "2.4", "TrackingNumber": d.code("1Z###??###########")},
            "Delivery": {"SignedBy": neighbour.name(), "Date": d.time("%Y%m%d")},
        }
    }


@layout
def food_delivery(d: Draw) -> object:
    p, courier = d.person(), d.person()
    return {
        "orderRef": d.code("??####"), "etaMinutes": d.number(10, 55), "total": d.price(),
        "items": [{"name": "Margherita Pizza", "qty": 2}, {"name": "Caesar Salad", "qty": 1}],
        "dropoff": {
            "recipient": p.name(), "formattedAddress": p.address(), "contact": p.phone(),
            "instructions": f"Buzzer is broken, ask for {p.first()} at the desk",
        },
        "courier": {"displayName": courier.first(), "vehicle": "bicycle", "rating": 4.8},
    }


@layout
def support_ticket(d: Draw) -> object:
    p, agent = d.person(), d.person()
    return {
        "id": d.number(10_000, 99_999), "subject": f"Charged twice for {d.product()}", "priority": "high",
        "requester": {"name": p.name(), "email": p.email()}, "assignee": agent.name(), "created_at": d.time(),
        "description": (
            f"Hello,\n\nMy card ending in {p.coded('CARD_LAST4', '####')} was charged ${d.price()} twice. "
            f"Please send the replacement to {p.address()}.\n\nThanks,\n{p.name()}\n{p.phone()}"
        ),
        "tags": ["billing", "refund"],
    }


@layout
def bug_report(d: Draw) -> object:
    reporter, assignee, customer = d.person(), d.person(), d.person()
    return {
        "key": d.code("PAY-%###"),
        "fields": {
            "summary": "Checkout returns 502 after upgrade", "status": {"name": "In Progress"},
            "fixVersions": [{"name": d.version()}], "components": [{"name": "Gateway"}],
            "reporter": {"displayName": reporter.name(), "emailAddress": reporter.email()},
            "assignee": {"displayName": assignee.name(), "timeZone": "Europe/Berlin"},
            "description": f"To reproduce, log in as {customer.email()} with password {customer.password()} "
            f"and add {d.sku()} to the basket. Seen from {customer.ip()}.",
        },
    }


@layout
def openid_user(d: Draw) -> object:
    p = d.person()
    return {
        "sub": p.coded("USER_ID", "%####################"), "given_name": p.first(), "family_name": p.last(),
        "name": p.name(), "email": p.email(), "email_verified": True, "birthdate": p.born(), "locale": "en",
        "phone_number": p.coded("PHONE", "+4477########"), "last_ip": p.ip(), "logins_count": d.number(1, 80),
        "refresh_token": p.opaque("SECRET", "", 43), "scope": "openid profile email", "exp": d.epoch(),
    }


@layout
def directory_entry(d: Draw) -> object:
    p = d.person()
    return {
        "objectClass": ["top", "person", "inetOrgPerson"], "cn": [p.name()], "sn": [p.last()],
        "givenName": [p.first()], "mail": [p.email()], "telephoneNumber": [p.phone()],
        "homePostalAddress": [p.address()], "userPassword": [p.password()], "ou": ["Engineering"],
        "entryUUID": [d.uuid()], "modifyTimestamp": [d.time("%Y%m%d%H%M%SZ")],
    }


@layout
def user_pool_entry(d: Draw) -> object:
    p = d.person()
    attributes = {
        "given_name": p.first(), "family_name": p.last(), "email": p.email(), "birthdate": p.born(),
        "phone_number": p.coded("PHONE", "+1206%######"), "custom:tier": "Gold", "zoneinfo": "America/Denver",
        "custom:customer_id": p.coded("USER_ID", "C-%######"),
    }
    return {
        "UserAttributes": [{"Name": name, "Value": value} for name, value in attributes.items()],
        "UserStatus": "CONFIRMED", "Enabled": True, "UserCreateDate": d.time(),
    }


@layout
def chat_export(d: Draw) -> object:
    a, b, customer = d.person(), d.person(), d.person()
    said = [
        (a, f"can someone call {customer.name()} back? number is {customer.phone()}"),
        (b, f"on it. thanks {a.first()}! is this about the {d.product()} refund?"),
        (a, f"yep, it should go to {customer.iban()}. fix ships in v{d.version()}"),
    ]
    return {
        "channel": {"name": "support-escalations"},
        "messages": [
            {"ts": f"{d.epoch()}.000200", "user_profile": {"real_name": who.name()}, "text": text}
            for who, text in said
        ],
    }


@layout
def text_message_webhook(d: Draw) -> object:
    p = d.person()
    return {
        "MessageSid": "SM" + d.uuid().replace("-", ""), "ApiVersion": "2010-04-01", "SmsStatus": "received",
        "From": p.coded("PHONE", "+1617%######"), "FromZip": p.coded("POSTCODE", "0%###"), "NumSegments": "1",
        "Body": f"Hi this is {p.name()}, DOB {p.born('%m/%d/%Y')}. Can I move my appointment to Friday at 3?",
    }


@layout
def form_submission(d: Draw) -> object:
    p = d.person()
    answers = {
        "What is your full name?": p.name(), "Best number to reach you": p.phone(), "E-mail": p.email(),
        "Date of birth": p.born("%B %d, %Y"), "Where should we send your prize?": p.address(),
        "Which product did you buy?": d.product(), "How did you hear about us?": "Podcast",
    }
    return {
        "form_id": d.code("??##??"), "submitted_at": d.time(),
        "answers": [{"question": question, "answer": answer} for question, answer in answers.items()],
    }


@layout
def queue_envelope(d: Draw) -> object:
    p = d.person()
    order = {
        "event": "order.created", "buyer": {"fullName": p.name(), "mail": p.email(), "msisdn": p.phone()},
        "deliverTo": {"street": p.street(), "town": p.city, "postcode": p.postcode()},
        "lines": [{"sku": d.sku(), "title": d.product(), "unitPrice": d.price()}],
    }
    notification = {"Type": "Notification", "Timestamp": d.time(), "Message": to_json(order)}
    return {"Records": [{"messageId": d.uuid(), "body": to_json(notification), "awsRegion": "eu-west-1"}]}


@layout
def request_log(d: Draw) -> object:
    p = d.person()
    return {
        "@timestamp": d.time(), "level": "WARN", "service.name": "accounts", "service.version": d.version(),
        "trace.id": d.uuid(), "client.ip": p.ip(), "user.id": p.coded("USER_ID", "u_%#######"),
        "http.request.headers": {
            "Authorization": f"Bearer {p.opaque('SECRET', '', 40)}", "Content-Type": "application/json",
            "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/128.0",
        },
        "http.request.body": to_json({"login": p.email(), "pwd": p.password(), "remember": True}),
        "http.response.status_code": 401, "event.duration": d.number(1_000_000, 90_000_000),
    }


@layout
def hotel_booking(d: Draw) -> object:
    p, companion = d.person(), d.person()
    return {
        "property": {"name": "Grand Harbour Hotel"}, "room-type": "Deluxe King", "check-in": d.day(),
        "nights": d.number(1, 9), "nightly-rate": d.price(), "guests": [p.name(), companion.name()],
        "booker": {"e-mail": p.email(), "cell": p.phone(), "passport-no": p.coded("GOV_ID", "%########")},
        "guarantee": {"card-type": "VI", "masked-pan": f"**** **** **** {p.coded('CARD_LAST4', '####')}"},
    }


@layout
def query_result(d: Draw) -> object:
    return {
        "columns": ["student_id", "student", "birth_date", "guardian", "guardian_phone", "course", "grade"],
        "rows": [
            [p.coded("USER_ID", "S%######"), p.name(), p.born(), kin.name(), kin.phone(), "Algebra II", "B+"]
            for p, kin in [(d.person(), d.person()) for _ in range(2)]
        ],
        "elapsed_ms": d.number(2, 90),
    }


@layout
def customers_csv(d: Draw) -> object:
    header = ["Customer ID", "First Name", "Last Name", "Email", "Phone", "Street", "City", "Zip", "Spent"]
    rows = [
        [p.coded("USER_ID", "%######"), p.first(), p.last(), p.email(), p.phone(), p.street(), p.city,
         p.postcode(), d.price()]
        for p in (d.person(), d.person())
    ]
    return _to_csv([header, *rows])


@layout
def direct_debits_csv(d: Draw) -> object:
    people = (d.person(), d.person())
    rows = [[d.day(), p.name(), p.iban(), d.price(), "EUR", "Monthly Membership"] for p in people]
    return _to_csv([["DUE_DATE", "ACCOUNT_HOLDER", "IBAN", "AMOUNT", "CCY", "PURPOSE"], *rows], ";")


@layout
def loan_application_xml(d: Draw) -> object:
    p = d.person()
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<LoanApplication ref="{d.code("LN-######")}" received="{d.time()}">
  <Borrower customerNumber="{p.coded("USER_ID", "%#######")}" birthDate="{p.born()}">
    <GivenName>{escape(p.first())}</GivenName>
    <Surname>{escape(p.last())}</Surname>
    <TaxpayerIdentifier>{p.government_id()}</TaxpayerIdentifier>
    <PstlAdr><AdrLine>{escape(p.street())}</AdrLine><PstCd>{p.postcode()}</PstCd></PstlAdr>
    <ContactPoint type="Mobile">{p.phone()}</ContactPoint>
  </Borrower>
  <Terms product="Fixed Rate Personal" months="36" apr="7.49" instalment="{d.price()}"/>
</LoanApplication>"""


@layout
def service_settings_yaml(d: Draw) -> object:
    p = d.person()
    return f"""name: billing-worker
image: billing-worker:{d.version()}
replicas: {d.number(1, 6)}
maintainer:
  name: {p.name()}
  email: {p.email()}
  pager: "{p.phone()}"
database:
  port: 5432
  password: "{p.password()}"
env:
  - name: LOG_LEVEL
    value: info
  - name: MAILER_API_KEY
    value: {p.opaque("SECRET", "", 32)}
"""


@layout
def forwarded_email(d: Draw) -> object:
    p, clerk = d.person(), d.person()
    return f"""From: {p.name()} <{p.email()}>
To: {clerk.email()}
Date: {d.time("%a, %d %b %Y %H:%M:%S +0000")}
Subject: Re: Change of address

Dear {clerk.first()},

We moved last week. The new address is {p.address()}.
My customer number is {p.coded("USER_ID", "%#######")}, and the refund of {d.price()} can go to
account {p.coded("ACCOUNT", "%#######")}.

Kind regards,
{p.name()}
"""
