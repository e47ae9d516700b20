"""An invented support conversation, with the personal data and tool results that a real one has."""

import json
import random

_BYTES = 18_000
_NAMES = ("Maria Lopez", "James Carter", "Priya Nair", "Daniel Weber", "Grace Okafor")
_ITEMS = ("desk lamp", "water bottle", "running shoes", "office chair", "electric kettle", "backpack")
_QUESTIONS = (
    "The {item} from order #W{order} came with a crack down one side. Can I exchange it?",
    "I was charged ${price} for the {item}, but the page showed less. Could you look at order #W{order}?",
    "Order #W{order} has not moved for {days} days. Is the {item} still on its way?",
)
_ANSWERS = (
    "Thank you, {name}. I have found order #W{order}. The {item} can be exchanged for another of the same "
    "kind, or ${price} can go back to the card that you paid with. That takes about {days} business days. "
    "Which would you prefer?",
    "I am sorry about the {item}. I have asked the warehouse about order #W{order}, and they expect to "
    "answer within {days} days. I will write to {email} as soon as they do. Is there anything else?",
)

Message = dict[str, str]


def turn(customer: int, number: int) -> list[Message]:
    """Return a question, a tool's result and an answer, which differ for each customer and turn."""
    rng, name = random.Random(f"{customer} {number}"), _NAMES[customer % len(_NAMES)]
    facts = {
        "name": name,
        "email": f"{name.lower().replace(' ', '.')}{customer}@example.com",
        "item": rng.choice(_ITEMS),
        "order": rng.randrange(10**6, 10**7),
        "price": rng.randrange(500, 30_000) / 100,
        "days": rng.randrange(2, 15),
    }
    return [
        {"role": "user", "content": rng.choice(_QUESTIONS).format(**facts)},
        {"role": "tool", "content": json.dumps({**facts, "status": "delivered"})},
        {"role": "assistant", "content": rng.choice(_ANSWERS).format(**facts)},
    ]


def conversation(customer: int) -> list[Message]:
    """Return as many turns as make 18 KB of JSON."""
    messages: list[Message] = []
    while len(json.dumps(messages)) < _BYTES:
        messages += turn(customer, len(messages))
    return messages
