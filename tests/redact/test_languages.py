"""Detection in the languages other than English. The texts are model-written."""

# ruff: noqa: RUF001

import json
import random
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from hibernate.redact import Rules, detect
from hibernate.redact.dropping import Dropper
from hibernate.redact.field_names import hint_of
from hibernate.redact.languages.coverage import uncovered
from hibernate.redact.languages.definitions import DATA, languages
from hibernate.redact.redactor import Redactor
from hibernate.redact.spans import KINDS
from hibernate.redact.tokens import without_dropped_numbers

ROOT = Path(__file__).parents[2]
labelled = runpy.run_path(str(ROOT / "benchmarks/redaction/labelled.py"))


@pytest.mark.parametrize(
    "marked",
    [
        "Me llamo [[NAME|Inés Cabezudo]] y vivo en [[ADDRESS|calle Mayor 5, 3º B, 28013 Madrid]].",
        "hola soy [[NAME|juan perez]], mi dni es [[GOV_ID|12345678A]]",
        "Nació el [[DOB|3 de mayo de 1980]] y su móvil es el [[PHONE|612 34 56 78]].",
        "Mme [[NAME|Lefèvre]] habite au [[ADDRESS|12 bis, rue de la Paix, 75002 Paris]].",
        "Mon numéro de sécurité sociale est le [[GOV_ID|1 85 05 78 006 084 36]].",
        "Herr [[NAME|Koch]] wohnt in der [[ADDRESS|Berliner Straße 7a, 10715 Berlin]].",
        "Sie ist am [[DOB|3. März 1971]] geboren. Die Steuernummer lautet [[GOV_ID|12/345/67890]].",
        "Fale com [[NAME|João da Silva]], na [[ADDRESS|Rua Augusta, 1200, apto 82, São Paulo - SP]].",
        "Il codice fiscale della signora [[NAME|De Luca]] è [[GOV_ID|DLCMRA80A41H501Z]].",
        "Ik ben [[NAME|Jan van der Berg]] en ik woon op [[ADDRESS|Kerkstraat 12-A, 1017 GC Amsterdam]].",
        "Rozmawiałem z [[NAME|Anną Kowalską]] o umowie dla [[NAME|Grzegorza Wiśniewskiego]].",
        "Proszę o fakturę na adres [[ADDRESS|ul. 3 Maja 14/3, 35-030 Rzeszów]].",
        "NIP [[GOV_ID|739-284-51-08]], REGON [[GOV_ID|510482932]]",
        "请把包裹寄到[[ADDRESS|北京市朝阳区建国路88号3栋502室]]，收件人[[NAME|王伟]]。",
        "昨天[[NAME|刘建华]]来过，身份证号是[[GOV_ID|110105198003121234]]。",
        "請聯絡[[NAME|陳志強]]先生，電話[[PHONE|0912-345-678]]。",
        "[[NAME|山田太郎]]と申します。住所は[[ADDRESS|東京都千代田区丸の内1丁目2-3]]です。",
        "[[DOB|昭和55年3月12日]]生まれで、携帯は[[PHONE|０９０ー１２３４ー５６７８]]です。",
        "Hi [[NAME|Ada]], see below. Me llamo [[NAME|Iker]]. 我叫[[NAME|李娜]]。PESEL [[GOV_ID|44051401359]]",
        "|姓名|出生日期|\n|---|---|\n|[[NAME|张敏]]|[[DOB|2015-03-28]]|",
    ],
)
def test_exactly_the_identifiers_are_found(marked):
    text, spans = labelled["parse"](marked)
    assert detect(text) == spans


@pytest.mark.parametrize(
    "text",
    [
        "Su pedido 40218837651 por 1.250,00 euros llegará el 12/03/2026 a Sevilla.",
        "Die Bestellung 302-4817265-9931 mit dem Akkuschrauber ist seit Montag im Lager.",
        "La facture n° 2024001187 de 12 400 000 € est en attente depuis le 3 mars 2024.",
        "Zamówienie nr 7730418826 zostało wysłane wczoraj, a przesyłka dotrze jutro.",
        "您的订单号202409183377120已经发货，金额共计1280元，预计明天送达。",
        "ご注文番号249-8827104の商品は、明日の午前中に発送する予定です。",
        "Hola, tu pedido ORD-20240312 ya está en camino y el envío cuesta 25 €.",
        "FTEXT, FHCRC, FEXTRA, FNAME, FCOMMENT = 1, 2, 4, 8, 16",
        "Ort",
        "θ",
        "The flight from Los Angeles (LAX) to Las Vegas leaves at 10:00 EST, as RFC 6455 says.",
    ],
)
def test_ordinary_text_stays_readable_in_the_record(text):
    assert Redactor().record(text) == text


@pytest.mark.parametrize(
    ("hint", "names"),
    {
        "NAME": "apellidos nombreCliente Nachname kunden_name prénom nazwisko 收件人姓名 氏名 achternaam",
        "PHONE": "teléfono_móvil Handynummer nr_telefonu 联系电话 聯絡電話 電話番号 telefoonnummer",
        "ADDRESS": "direccion_envio Lieferadresse endereço adres_dostawy 收货地址 住所 indirizzo",
        "DOB": "fecha_nacimiento Geburtsdatum dateNaissance data_urodzenia 出生日期 生年月日",
        "GOV_ID": "numero_dni codiceFiscale PESEL 身份证号 マイナンバー Ausweisnummer",
        "": "nombre_producto Produktname tipo_documento 商品名称 注文番号 crm ชื่อ ййй",
    }.items(),
)
def test_the_names_of_fields(hint, names):
    assert {name: hint_of(name) for name in names.split()} == dict.fromkeys(names.split(), hint)


def test_a_key_that_looks_english_is_foreign_only_among_foreign_ones():
    record = Redactor().record(
        [{"cognome": "Verdi", "via": "Nuova", "cap": "20121"}, {"via": "email", "cap": "500"}]
    )
    assert record == [
        {"cognome": "<NAME_1>", "via": "<ADDRESS_1>", "cap": "<POSTCODE_1>"},
        {"via": "email", "cap": "500"},
    ]


def test_a_checksum_alone_hides_a_number_but_never_drops_it():
    dropper, bare = Dropper(Rules(), {"GOV_ID", "USER_ID"}), "Proszę sprawdzić 44051401359 w systemie."
    assert Redactor().record(bare) == "Proszę sprawdzić <GOV_ID_1> w systemie."
    assert dropper.text(bare) == bare
    assert "44051401358" not in dropper.text("Mój PESEL to 44051401358.")  # It is mistyped.


@pytest.mark.parametrize(
    ("text", "kinds", "expected"),
    [
        ("Mi tarjeta es 4111 1111 1111 1111 y caduca", "CARD", "Mi tarjeta es <CARD> y caduca"),
        ("Meine Karte ist 4111 1111 1111 1111 12/27", "CARD", "Meine Karte ist <CARD> 12/27"),
        ("Meine Kreditkarte 4111 1111 1111 1111 CVV 123", "CARD CVV", "Meine Kreditkarte <CARD> CVV <CVV>"),
        ("Konto: 4111 1111 1111 1111 bitte prüfen", "CARD", "Konto: <CARD> bitte prüfen"),
        ("身份证丢了,用4111111111111111", "CARD", "身份证丢了,用<CARD>"),
        ("card=4111%201111%201111%201111", "CARD", "card=<CARD>"),
        ("Mijn rekeningnummer is NL91ABNA0417164300", "IBAN", "Mijn rekeningnummer is <IBAN>"),
        ("Mi número de seguro social es 123-45-6789", "SSN", "Mi número de seguro social es <SSN>"),
        ("Mein Passwort ist Sonne!2024x", "SECRET", "Mein Passwort ist <SECRET>"),
        ('{"contraseña": "membrillo"}', "SECRET", '{"contraseña": "<SECRET>"}'),
    ],
)
def test_a_sure_value_is_dropped_whatever_else_is_guessed_around_it(text, kinds, expected):
    assert without_dropped_numbers(Dropper(Rules(), set(kinds.split())).text(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "El token expira en 3600 segundos",
        "Die Funktion gibt ein Token vom Typ AccessToken zurück",
        "Je compte 150000 visiteurs par mois",
        "我的账户里有12345积分",
        "The NIF file 12345678 was loaded",
        '{"passwort_laenge": 12, "密码策略": "至少8位", "telefonkosten": 123456, "cif": "1250.00"}',
        '{"producto": {"codigo": "A-1234", "kod": "X1"}, "clave": "talla"}',
        "import io, os\npassword = getpass.getpass()\ndel password",
        "prefix = bom + data\ntoken = self.get_token()",
    ],
)
def test_a_loose_cue_drops_nothing(text):
    assert Dropper(Rules(), KINDS).text(text) == text


@pytest.mark.parametrize(
    ("value", "hidden"),
    [
        ({"nama": "Budi", "tanggal_lahir": "1985-03-12", "nomor_hp": "081234567890"}, "1985 0812"),
        (["Иван Петров", "12.03.1985", "4509 123456"], "1985 4509"),
        (["Jan Kowalski", "44051401359", "601234567"], "4405 6012"),
        ("Order 1042 for 김민수, 850312-1234567, has shipped and will arrive on Monday.", "8503"),
        ("We got this from the customer, and it needs an answer.\n\nПаспорт:\n4509 123456\n\nThanks", "4509"),
        ("Nomor HP saya 081234567890", "0812"),
        ("Tôi sinh ngày 12/03/1985", "1985"),
        ("๐๘๑๒๓๔๕๖๗๘", "๐๘๑"),
        ("Customer Juan García, 12345678Z, called today", "1234"),
        ("免贵姓高", "高"),
        ("车牌号京A12345", "京 123"),
    ],
)
def test_what_stands_beside_a_foreign_name_is_hidden(value, hidden):
    shown = json.dumps(Redactor().record(value), ensure_ascii=False)
    assert [part for part in hidden.split() if part in shown] == []


def test_no_text_is_dropped_for_its_language():
    texts = ["ผมชื่อสมชาย", "Меня зовут Иван", '{"name": "กาแฟ", "ชื่อ": "ชา"}']
    dropper = Dropper(Rules(), KINDS)
    assert [dropper.text(text) for text in texts] == texts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("김", [("김", "Hangul")]),
        ("СНИЛС: 136-509-172 48", [("СНИЛС: 136-509-172 48", "Cyrillic")]),
        ("The customer, Иван Петров, asked for a refund.", [("Иван Петров", "Cyrillic")]),
        ("Merhaba, benim adım Mehmet ve siparişim hâlâ gelmedi.", "Turkish"),
        ("jag heter anna och mitt paket har inte kommit fram till mig", "Swedish"),
        ("log.info('sent', extra={'to': 'สมชาย'}, level=2)", [("สมชาย", "Thai")]),
        ("cut off: name=\\u0e2a\\u0e21\\u0e0a and more of the line", [("\\u0e2a\\u0e21\\u0e0a", "Thai")]),
        ("https://example.com/?q=%E0%B8%AA%E0%B8%A1", [("%E0%B8%AA%E0%B8%A1", "Thai")]),
        ("The angle is 2π/3, and Δt is 5 µs.", []),
        ("sudo systemctl restart nginx", []),
        ("Za utrudnienia przepraszamy.", []),
        ("Please refund Şebnem Yılmaz for order 1042 today.", []),
    ],
)
def test_what_is_not_covered(text, expected):
    found = [(text[start:end], name) for start, end, name in uncovered(text)]
    assert found == ([(text, expected)] if isinstance(expected, str) else expected)


@pytest.mark.parametrize("code", labelled["LANGUAGES"])
def test_the_development_texts(code):
    texts = labelled["load"]("development", code)
    covered, masked = labelled["score"](texts, labelled["in_record"])
    # Some of these texts were written to be hard, with names that are also words.
    assert covered >= (85 if code in ("zh", "ja") else 90) and masked < 5


def test_the_development_records_and_other_languages():
    load, score = labelled["load"], labelled["score"]
    assert score(load("development", "records"), detect).covered >= 97
    assert score(load("development", "other"), labelled["in_record"]).covered >= 97


@pytest.mark.parametrize("seed", range(10))
def test_spans_fit_any_mixture_and_json_stays_valid(seed):
    draw = random.Random(seed)
    texts = [
        text
        for name in (*labelled["LANGUAGES"], "other")
        for text, _ in labelled["load"]("development", name)
    ]
    for _ in range(15):
        pieces = (
            one[(start := draw.randrange(len(one))) : start + draw.randrange(60)]
            for one in draw.sample(texts, 4)
        )
        text = draw.choice(["", " ", "\n", "\0", "·", "\\", "\ud800"]).join(pieces)
        for spans in (detect(text), uncovered(text)):
            edges = [edge for span in spans for edge in span[:2]]
            assert edges == sorted(edges) and all(0 <= start < end <= len(text) for start, end, _ in spans)
        redactor = Redactor()
        assert isinstance(
            json.loads(redactor.text(json.dumps({"note": text}, ensure_ascii=seed % 2 == 0))), dict
        )
        assert redactor.take_failures() == []


def test_english_loads_no_language_and_a_language_loads_no_other():
    program = """
import sys
from hibernate.redact.redactor import Redactor
opened = []
sys.addaudithook(lambda event, details: event == "open" and opened.append(str(details[0]).rpartition("/")[2]))
english = "I don't know if Mei Chen, at mei@example.com, flies from Los Angeles at 9 EST."
for text in (english, "Nazywam się Ewa."):
    Redactor().record({"sku": 1, "user_note": text})
    print(sorted(name for name in opened if name.endswith((".gz", ".xz")) and name[2] in ".d"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n['pl.txt.gz']\n"


def test_the_index_has_been_built_from_todays_files(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from language_lists import index

    assert index.text() == (DATA / "index.txt").read_text(), "Run scripts/build-languages."


def test_the_benchmark_has_texts_for_every_language():
    assert sorted(labelled["LANGUAGES"]) == [language.code for language in languages()]
