"""Values, sources and a verdict for each claim of the answer, from the coalitions already evaluated."""

from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from statistics import fmean

from apportion import facts
from apportion.answers.claims import Claim
from apportion.answers.explained import scored_part
from apportion.answers.sources import reasons_to_call, sources
from apportion.answers.support import Logprobs, Verdict, judge
from apportion.answers.visible import ONLY_REASONING
from apportion.games.checkpoints import checkpoint
from apportion.games.driver import anchor_keys
from apportion.games.estimator import Estimate
from apportion.games.ledger import Ledger
from apportion.method import conclude
from apportion.prompts.segmentation import Offsets, trim
from apportion.report.numbers import as_list
from apportion.schema.result import FIRST_RULES, Citation, PlanSummary
from apportion.values.base import Output
from apportion.values.logprob import tokens_in

Payoff = Callable[[Output], float]


def citations(plan: PlanSummary, ledger: Ledger, whole: Estimate) -> list[Citation]:
    """`whole` is the job's own estimate."""
    claims = ledger[facts.CLAIMS]
    return _cited(plan, ledger, claims, range(len(claims)), whole)


def cite_words(plan: PlanSummary, ledger: Ledger, start: int, end: int) -> Citation | None:
    """For any stretch of the answer, as if it were a claim. None if none of it was scored."""
    text, (first, last) = ledger[facts.ANSWER]["text"], scored_part(ledger[facts.ANSWER])
    start, end = trim(text, max(start, first), min(end, last))
    if start >= end:
        return None
    claims = ledger.get(facts.CLAIMS) or []
    for position, claim in enumerate(claims):
        named = claim.get("kind") == "tool_name" and claim["start"] <= start and end <= claim["end"]
        if named or (claim["start"], claim["end"]) == (start, end):
            return _cited(plan, ledger, claims, [position])[0]
    earlier = [
        Claim(start=one["start"], end=min(one["end"], start)) for one in claims if one["start"] < start
    ]
    return _cited(plan, ledger, [*earlier, Claim(start=start, end=end)], [len(earlier)])[0]


def _cited(
    plan: PlanSummary,
    ledger: Ledger,
    claims: Sequence[Claim],
    wanted: Iterable[int],
    whole: Estimate | None = None,
) -> list[Citation]:
    """A claim's verdict depends on those before it, and a tool's name on the arguments after it."""
    answer = ledger[facts.ANSWER]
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
    for position in wanted:
        checkpoint()
        claim, span, verdict = claims[position], spans[position], verdicts[position]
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


def conclude_claim(payoff: Payoff, ledger: Ledger, whole: Estimate | None) -> Estimate:
    """The values of the game that gives each recorded output this payoff."""
    if whole and {key: payoff(output) for key, output in ledger.outputs.items()} == ledger.payoffs:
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
    if count := sum(output.get("refusal") == ONLY_REASONING for output in ledger.outputs.values()):
        notes.append(
            f"In {count} coalitions the reasoning led to no reply. They count as refused, with no text."
        )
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
