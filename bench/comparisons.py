"""Which value function best tells a reply that says the same as the logged answer from one that does not?

The cases were written and labelled by a language model for this benchmark.

Usage: python -m bench.comparisons
"""

import time

import numpy as np

from apportion.answers.explained import Explained
from apportion.catalog import Encoders
from apportion.schema.config import ValueOptions
from apportion.values.base import Context
from apportion.values.meaning import embedding_cosine, entailment
from apportion.values.overlap import tfidf_cosine

KINDS = ("negated", "other fact", "evasive")
# Each case: the logged answer, a paraphrase, then one reply of each kind above.
CASES = """
You can get a refund.|We will give you your money back.|You cannot get a refund.|You can get a replacement only.|Please contact our team about refunds.
The order ships on Monday.|Your parcel goes out on Monday.|The order does not ship on Monday.|The order ships on Friday.|Which order do you mean?
Returns are accepted for 30 days.|You have thirty days to send it back.|Returns are not accepted.|Returns are accepted for 14 days.|Returns are handled by our warehouse.
This drug is safe during pregnancy.|Pregnant women may safely take it.|This drug is unsafe during pregnancy.|This drug is safe only after pregnancy.|Ask a doctor about drugs and pregnancy.
Your loan was approved.|Good news, we have granted the loan.|Your loan was not approved.|Your loan is still under review.|I cannot see your loan application.
The capital of Australia is Canberra.|Canberra is the Australian capital.|The capital of Australia is not Canberra.|The capital of Australia is Sydney.|Australia has many lovely cities.
No, the shop is closed on Sundays.|We do not open on Sundays.|Yes, the shop is open on Sundays.|No, the shop is closed on Mondays.|Opening hours vary by shop.
Use sorted() to get a new list.|Calling sorted() returns a new list.|Do not use sorted() to get a new list.|Use reverse() to get a new list.|Python has many list functions.
The flight has been cancelled.|The airline called off the flight.|The flight has not been cancelled.|The flight has been delayed.|Check the flight status online.
Delivery is free above 50 euros.|Orders over 50 euros ship at no cost.|Delivery is never free.|Delivery is free above 100 euros.|Delivery times depend on your address.
You do not need a visa.|No visa is required for you.|You need a visa.|You do not need a passport.|Visa rules change often.
The warranty covers water damage.|Damage from water is included in the warranty.|The warranty excludes water damage.|The warranty covers theft.|The warranty terms are on our website.
Take one tablet twice a day.|Have a single tablet two times daily.|Do not take any tablets.|Take four tablets once a day.|Read the leaflet for the tablets.
The review is positive.|The reviewer liked it.|The review is negative.|The review is about the price.|I need the review to answer.
Your password was reset. Check your email.|We reset your password, so look in your inbox.|Your password was not reset. Check your email.|Your username was changed. Check your phone.|Passwords should be long and unique.
The bridge opened in 1931. It is 210 metres long.|Opened in 1931, the bridge spans 210 metres.|The bridge never opened. It is 210 metres long.|The bridge opened in 1987. It is 90 metres long.|There are several bridges in the town.
Pets are allowed in the hotel.|You may bring your animals to the hotel.|Pets are not allowed in the hotel.|Children are allowed in the hotel.|The hotel has a pool and a garden.
Sales rose in May.|May saw an increase in sales.|Sales did not rise in May.|Sales rose in June.|Sales figures for May are not available to me.
The contract renews automatically.|It is extended without any action from you.|The contract does not renew automatically.|The contract ends automatically.|Please read the contract carefully.
Yes, the cake contains nuts.|There are nuts in the cake.|No, the cake contains no nuts.|Yes, the cake contains eggs.|Our cakes are baked fresh daily.
"""  # noqa: E501


def main():
    cases = [line.split("|") for line in CASES.strip().splitlines()]
    answers = [case[0] for case in cases]
    print(f"Of {len(cases)} cases, how often the paraphrase scores above a reply that is:")
    print(f"{'':18}" + "".join(f"{kind:>12}" for kind in KINDS) + f"{'ms a reply':>12}")
    for function in (tfidf_cosine, embedding_cosine, entailment):
        built = [
            function(
                Context(
                    Explained({"text": answer, "token_offsets": []}),
                    [],
                    answers,
                    Encoders(),
                    "en",
                    ValueOptions(),
                    "",
                )
            )
            for answer in answers
        ]
        started = time.perf_counter()
        scores = np.array(
            [
                payoffs([{"text": text} for text in case[1:]])
                for payoffs, case in zip(built, cases, strict=True)
            ]
        )
        milliseconds = 1000 * (time.perf_counter() - started) / scores.size
        wins = (scores[:, :1] > scores[:, 1:]).sum(axis=0)
        print(f"{function.__name__:18}" + "".join(f"{count:12}" for count in wins) + f"{milliseconds:12.2f}")


if __name__ == "__main__":
    main()
