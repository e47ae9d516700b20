import pytest

from hibernate.redact import Rules
from hibernate.redact.dropping import Dropper
from hibernate.redact.redactor import Redactor
from hibernate.redact.swapping import Swap

SHAPES = [
    lambda question, answer: ["Hello", question, answer],
    lambda question, answer: [
        {"role": "assistant", "content": question},
        {"role": "user", "content": answer},
    ],
    lambda question, answer: [{"content": [{"type": "text", "text": question}]}, {"content": answer}],
    lambda question, answer: [{"at": "now", "said": question}, {"at": "then", "said": answer}],
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("question", "answer", "shown"),
    [
        ("What is your social security number?", "219099999", "<SSN_1>"),
        ("Thanks. What is your password?", "hunter22", "<SECRET_1>"),
        ("What is the CVV on the card?", "331", "<CVV_1>"),
        ("Please provide your zip code.", "98187", "<POSTCODE_1>"),
        ("And your date of birth, please?", "4 March 1988", "<DOB_1>"),
        ("What is your name?", "will brown", "<NAME_1>"),
        ("What is your password?", "Forgotten.", "Forgotten."),
        ("How many would you like?", "331", "331"),
        ("When do you want to fly?", "4 March 2027", "4 March 2027"),
    ],
)
def test_a_question_says_what_its_answer_is(shape, question, answer, shown):
    assert Redactor().record(shape(question, answer)) == shape(question, shown)


def test_a_question_is_not_taken_for_the_name_of_a_field():
    assert Redactor().record(["What is the CVV on the card?", "331"])[1] == "<CVV_1>"


def test_only_the_next_message_answers():
    assert Redactor().record(["What is the CVV?", "One moment", "331"])[2] == "331"


def test_an_answer_can_be_dropped():
    messages = SHAPES[1]("What is the CVV on the card?", "331")
    assert Swap(Dropper(Rules(), {"CVV"}), messages)(messages[1]["content"]).startswith("<CVV_")
