"""Read papers for three weeks, asleep between searches and at night, then answer a question about them.

    hibernate worker literature_review
    hibernate start review '"battery ageing"' '"What did cold storage do to capacity?"' --id review-1

The archive, the embedder and the model are the stand-ins of `stand_ins.py`, so it needs no network.
"""

from datetime import timedelta

import numpy as np
from stand_ins import Message, download, embed, model, search

import hibernate

DAYS, SEARCHES_A_DAY = 21, 3
BRIEFING_TOKENS, WINDOW_TOKENS = 600, 1400
RULES = "You review the literature. Quote findings exactly."

Paper = hibernate.Artifact[tuple[bytes, list[str], np.ndarray]]  # Its PDF, its passages, and their vectors.


def count(message: Message) -> float:
    return len(message["content"]) / 4 + 4


@hibernate.tool(effect="read", retries=3)
def find_paper(topic: str, number: int) -> str:
    return search(topic, number)


@hibernate.tool(effect="read", retries=3)
def fetch(id: str) -> Paper:
    pdf, passages = download(id)
    return hibernate.Artifact((pdf, passages, embed(passages)))  # Stored once, and then out of memory.


@hibernate.tool(effect="read")
async def excerpt(paper: Paper, about: str) -> str:
    _, passages, vectors = await paper.load()
    return "\n".join(passages[index] for index in np.argsort(-vectors @ embed([about])[0])[:4])


@hibernate.tool(effect="read", retries=3)
def complete(messages: list[Message]) -> str:
    return model(messages)


@hibernate.resumable  # Otherwise the window would run it as a tool.
async def summarize(messages: list[Message]) -> str:
    return await complete([*messages, {"role": "user", "content": "Summarise this in 50 words."}])


async def ask(
    history: hibernate.History[Message], plan: hibernate.Plan, notes: hibernate.Notes, request: str
) -> str:
    history.append({"role": "user", "content": request})
    *earlier, newest = await history.window(WINDOW_TOKENS, count=count, summarize=summarize, pinned=1)
    news = await hibernate.briefing(
        BRIEFING_TOKENS, count=count, plan=plan, notes=notes, query=request, role="user"
    )
    # The briefing differs each time, so it goes after what a prompt cache can keep.
    reply = await complete([*earlier, news, newest])
    history.append({"role": "assistant", "content": reply})
    return reply


@hibernate.agent
async def review(topic: str, question: str) -> dict[str, str]:
    history = hibernate.History[Message]([{"role": "system", "content": RULES}])
    days = [f"Read the papers of day {day}" for day in range(1, DAYS + 1)]
    plan = hibernate.Plan(f"Review the literature on {topic}", days, stages=["planned", "reading", "read"])
    plan.decide(f"Search {SEARCHES_A_DAY} times a day, an hour apart", why="The archive limits requests")
    notes, papers = hibernate.Notes(f"review:{topic}", embedder=embed), dict[str, Paper]()
    for day in plan.tasks:
        if plan.done:
            await hibernate.sleep_until(hibernate.Cron("0 9 * * *", "UTC"))
        plan.advance(day)
        for _ in range(SEARCHES_A_DAY):
            id = await find_paper(topic, len(papers))
            await hibernate.sleep(timedelta(hours=1))
            papers[id] = await fetch(id)
            passages = await excerpt(papers[id], "Our main finding")
            finding = await ask(history, plan, notes, f"State the main finding of {id}:\n{passages}")
            await notes.put(id, finding, source=id, category="finding")
        plan.advance(day)
    answer = await ask(history, plan, notes, question)
    (note,) = await notes.search(answer, k=1)
    return {"answer": answer, "source": note.key, "evidence": await excerpt(papers[note.key], answer)}
