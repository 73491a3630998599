import re

import pytest

from apportion.answers.support import Logprobs, judge


@pytest.mark.parametrize(
    ("first", "support"), [("Sorry, kettle.", "prompt"), ("90, kettle.", "earlier_answer")]
)
def test_a_claim_with_a_new_number_does_not_repeat_an_earlier_one_on_its_topic(first, support):
    text = f"{first} You return kettle in 90"
    offsets = [word.start() for word in re.finditer(r"\w+", text)]
    # The players help the second claim's own words, and make "You" less likely by as much.
    full, empty = [-5, -5, -6, -1, -0.1, -3, -4], [-5, -12, -3, -2, -1.1, -3, -5]
    claims = [(0, len(first)), (len(first) + 1, len(text))]
    players = ["Return a kettle in 90 days."]
    _, second = judge(text, offsets, claims, players, Logprobs(full, empty, empty))
    assert second.support == support
