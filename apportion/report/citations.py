"""Values, sources and a verdict for each claim of the answer, from the coalitions already evaluated."""

from collections.abc import Callable
from itertools import takewhile
from statistics import fmean

from apportion import facts
from apportion.answers.explained import scored_part
from apportion.answers.sources import reasons_to_call, sources
from apportion.answers.support import Logprobs, Verdict, judge
from apportion.games.checkpoints import checkpoint
from apportion.games.driver import anchor_keys
from apportion.games.estimator import Estimate
from apportion.games.ledger import Ledger
from apportion.method import conclude
from apportion.prompts.segmentation import Offsets
from apportion.report.numbers import as_list
from apportion.schema.result import FIRST_RULES, Citation, PlanSummary
from apportion.values.base import Output
from apportion.values.logprob import tokens_in

Payoff = Callable[[Output], float]


def citations(plan: PlanSummary, ledger: Ledger, whole: Estimate) -> list[Citation]:
    """`whole` is the job's own estimate."""
    answer, claims = ledger[facts.ANSWER], ledger[facts.CLAIMS]
    shift = scored_part(answer)[0]
    spans = [(claim["start"] - shift, claim["end"] - shift) for claim in claims]
    empty, full = (ledger.outputs[key] for key in anchor_keys(len(plan.players)))
    bare = ledger.get(facts.BARE)
    verdicts = _verdicts(
        plan, ledger, spans, [output["logprobs"][0] for output in (full, empty, bare or empty)]
    )
    # An image or a recording may hold any of a claim's words.
    media = {player for player, label in enumerate(plan.players) if label.medium}
    cited = []
    for position, (claim, span, verdict) in enumerate(zip(claims, spans, verdicts, strict=True)):
        checkpoint()
        own = tokens_in(span, answer["token_offsets"])
        tokens = verdict.tokens or list(range(own.start, own.stop))
        payoff = _mean_logprob(tokens)
        estimate = conclude_claim(payoff, ledger, whole)
        wording, among = verdict.wording | media, None
        if claim.get("kind") == "tool_name":
            arguments = takewhile(lambda one: "argument" in claims[one], range(position + 1, len(claims)))
            wording = wording.union(*(verdicts[one].wording for one in arguments))
            among = reasons_to_call(claim["tool"], len(tokens), estimate, wording, plan.players)
        found = sources(estimate, wording, among) if verdict.has_sources else []
        cited.append(
            Citation(
                text=answer["text"][claim["start"] : claim["end"]],
                **{key: value for key, value in claim.items() if key != "joined"},
                support=verdict.support,
                sources=found if verdict.support else None,
                values=estimate.values.tolist(),
                intervals=as_list(estimate.intervals),
                base_value=payoff(empty),
                grand_value=payoff(full),
                question_value=None if bare is None else payoff(empty) - payoff(bare),
            )
        )
    return cited


def conclude_claim(payoff: Payoff, ledger: Ledger, whole: Estimate) -> Estimate:
    """The values of the game that gives each recorded output this payoff."""
    if {key: payoff(output) for key, output in ledger.outputs.items()} == ledger.payoffs:
        return whole
    return conclude(ledger, payoff, interactions=0, stop=None)


def answer_notes(ledger: Ledger) -> list[str]:
    notes = []
    if answer := ledger.get(facts.ANSWER):
        if answer.get("cut_off"):
            notes.append(
                "The explained answer was cut off; raise config.generation.max_new_tokens for all of it."
            )
        if answer["text"][: scored_part(answer)[0]].strip():
            notes.append("The answer's reasoning is left out. The values explain the part that follows it.")
    if any(claim.get("joined") for claim in ledger.get(facts.CLAIMS) or ()):
        notes.append("Neighbouring claims share a citation. With fewer players each would have its own.")
    return notes


def _verdicts(
    plan: PlanSummary, ledger: Ledger, spans: list[Offsets], logprobs: list[list[float]]
) -> list[Verdict]:
    if plan.rules == FIRST_RULES:
        return [Verdict(None)] * len(spans)
    answer = ledger[facts.ANSWER]
    text = answer["text"][slice(*scored_part(answer))]
    players = ("" if label.medium else label.text for label in plan.players)
    return list(judge(text, answer["token_offsets"], spans, players, Logprobs(*logprobs)))


def _mean_logprob(tokens: list[int]) -> Payoff:
    return lambda output: fmean([output["logprobs"][0][token] for token in tokens])
