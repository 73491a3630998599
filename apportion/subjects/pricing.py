"""What a conversation's coalitions cost, from the length of its text and with no tokenizer."""

import numpy as np

from apportion.backends.declarations import Ability, Declaration
from apportion.backends.marks import FIXED, LIVE_PROMPT_TOKENS, mark, unmark
from apportion.budgets import Pricing
from apportion.games.aggregators import Integers
from apportion.games.prices import Prices
from apportion.prompts.plain import transcript
from apportion.subjects.conversation_evaluator import ConversationGame
from apportion.subjects.media import as_long_as_text

BYTES_PER_TOKEN = 4
# Two more contexts, each with less attention to pay for than the full prompt.
_REFREEZING = 1.7
_FILLER_CONTEXTS = 2
_TEMPLATE_TOKENS = 4
# However short the answer, blending a long prompt's keys costs the lesser of these.
_BLENDING_SHARE, _BLENDING_TOKENS = 0.018, 70


def price(game: ConversationGame, declaration: Declaration, answers: float, documents: Integers) -> Pricing:
    """`answers` is the tokens that are scored or generated after each prompt."""
    text, owners = unmark(
        transcript(as_long_as_text(game.renderer.marked(mark), declaration, BYTES_PER_TOKEN))
    )
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    lengths = (1 + np.searchsorted([0x80, 0x800, 0x10000], codes, side="right")) / BYTES_PER_TOKEN
    played = np.flatnonzero(owners != FIXED)
    own = np.bincount(owners[played], lengths[played], minlength=len(game.players))
    head, tail = (lengths[: played[0]].sum(), lengths[played[-1] + 1 :].sum()) if len(played) else (0, 0)
    tokens = float(lengths.sum() + answers + _TEMPLATE_TOKENS)
    padded = game.config.explanation.absence_policy == "pad"
    fillers = own if padded else game.replacements / BYTES_PER_TOKEN
    players = own - fillers
    local = declaration.guide_model is declaration and (
        not game.prompt.media or declaration.senses.images_like_text
    )
    # A local model computes what stands before the first player only once.
    shared = head if local else 0
    prices = Prices(float(tokens - players.sum() - shared) / tokens, players / tokens, documents)
    if not local:
        return Pricing(tokens, prices, 0.0, 0.0, faithful=False)
    live = min(tail + _TEMPLATE_TOKENS, LIVE_PROMPT_TOKENS) + answers
    live = max(live, min(_BLENDING_SHARE * tokens, _BLENDING_TOKENS))
    freezing = float(1 + _REFREEZING * (1 - head / tokens))
    if game.guide_has_fillers:
        freezing += _FILLER_CONTEXTS * float(fillers.sum()) / tokens
    return Pricing(tokens, prices, freezing, float(live / tokens), game.valuation.needs == {Ability.SCORE})
