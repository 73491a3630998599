"""Conversations to time a backend on, and the coalitions that an estimator would ask about."""

from typing import NamedTuple

import numpy as np

from apportion.prompts.conversation import Conversation, Message


class Workload(NamedTuple):
    """A fixed system prompt, then a user message of the present players and a fixed tail."""

    system: str
    players: list[str]
    tail: str
    answer: str

    def prompts(self, coalitions):
        questions = (" ".join(np.compress(row, self.players)) + self.tail for row in coalitions)
        return [Conversation((Message("system", self.system), Message("user", text))) for text in questions]


def paired_coalitions(players, count, seed=0):
    """Sizes are uniform, and each coalition is followed by its complement. None comes twice."""
    random = np.random.default_rng(seed)
    rows = {}
    while len(rows) < count:
        row = random.permutation(players) < random.integers(1, players)
        rows |= dict.fromkeys([tuple(row), tuple(~row)])
    return np.array(list(rows))


QUESTION = (
    "I bought a kettle from you three weeks ago and it has started leaking, so can I still get my money back?"
)

# A 57-word system prompt, 22 words as players and a 24-token answer.
CHAT = Workload(
    "You are the support assistant of a shop that sells kitchen equipment. Be polite and keep your answers "
    "short. Customers may return unused items within thirty days for a full refund. Faulty items are "
    "repaired or replaced for two years. Never promise a delivery date, and pass any complaint about a "
    "payment on to a human colleague.",
    QUESTION.split(),
    "",
    "I am sorry to hear that. Since the kettle is faulty, we can repair it or replace it free of charge.",
)

# 16 one-sentence documents as players, 227 prompt tokens and a 16-token answer.
RAG = Workload(
    "You are a helpful assistant. Answer in one sentence.",
    [
        "The Harwick lighthouse was first lit in 1874.",
        "Its tower is built of granite from a nearby quarry.",
        "A ferry crosses to the island twice a day in summer.",
        "The last keeper left when the lamp was automated.",
        "Seals can often be seen on the rocks below.",
        "The light is visible for twenty miles on a clear night.",
        "A great winter storm destroyed the old wooden pier in 1953.",
        "The engineer Ada Fenwick drew up the plans for the tower.",
        "Visitors may climb the stairs on weekends and public holidays.",
        "The village has one school, two inns and a chapel.",
        "Herring fishing was the main trade for two centuries.",
        "The fog signal has been silent since 1988.",
        "A small museum now occupies the keeper's cottage.",
        "The original lens was made in Paris and weighs three tons.",
        "Puffins nest on the northern cliffs from April to July.",
        "Solar panels have powered the lamp for the past decade.",
    ],
    "\n\nQuestion: Who designed the lighthouse?",
    "The Harwick lighthouse was designed by the engineer Ada Fenwick, a Scot.",
)

# About 4,000 prompt tokens in 21 passages.
LONG = RAG._replace(players=[" ".join(np.roll(RAG.players, shift)) for shift in range(21)])

WORKLOADS = {"chat": CHAT, "rag": RAG}
