"""What finished jobs have shown of a model: its tokens for a text, its answers' length, and its speed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from apportion.bill.laws import Fit, Guess, Law
from apportion.bill.sizes import Amounts
from apportion.bill.workload import Calls, Workload

_READ = Law(
    {
        "tokens": Guess(1, 0.03),
        "letters": Guess(0.2, 0.1),
        "signs": Guess(0.8, 0.3),
        "narrow": Guess(0.45, 0.6),
        "wide": Guess(1, 0.6),
        "media": Guess(1, 0.8),
        "messages": Guess(4, 0.4),
        "prompts": Guess(4, 1),
    },
    joint_spread=0.1,
    noise=0.06,
)
# A judge is asked once for each distinct reply, which may be few of them.
_JUDGED = replace(_READ, joint_spread=1, noise=0.3)
_WRITTEN = Law(
    {
        "like_answer": Guess(0.9, 0.7),
        "beyond_answer": Guess(0.04, 1.7),
        "allowed": Guess(0.75, 1),
        "thinking": Guess(1, 1.5),
        "scoring": Guess(1, 1.5),
        "verdicts": Guess(2, 1),
    },
    joint_spread=0.2,
    noise=0.15,
)
# The first guesses are SmolLM2-135M's on two cores, and a hosted model's. Mostly their ratios matter.
_SECONDS = Law(
    {
        "computed": Guess(8e-4, 0.2),
        "after_opening": Guess(5e-4, 0.4),
        "frozen": Guess(8e-4, 0.2),
        "guided": Guess(8e-4, 0.25),
        "attended": Guess(1e-7, 0.5),
        "scored": Guess(2.5e-4, 0.3),
        "decoded": Guess(2e-3, 0.5),
        "calls": Guess(0.3, 0.7),
        "read": Guess(1e-4, 1),
        "written": Guess(0.01, 1),
        "prompts": Guess(1e-4, 1),
        "job": Guess(0.03, 1, joint=False),
        "fitted": Guess(3e-5, 0.5, joint=False),
        "guide_fitted": Guess(2e-4, 0.7, joint=False),
        "guide_model": Guess(4e-3, 1, joint=False),
        "encoded": Guess(0.02, 1.5, joint=False),
        "judged": Guess(0.05, 1.5, joint=False),
    },
    joint_spread=1.5,
    noise=0.15,
)
_LAST_JOBS_WEIGHT = 0.3


@dataclass(frozen=True)
class Rates:
    """Of one model in one role. None stands for the first guesses."""

    read: Fit | None = None
    written: Fit | None = None
    seconds: Fit | None = None
    cached_share: float | None = None

    def usage(self, calls: Calls) -> dict[str, float]:
        read = _READ.predict(self.read, calls.sent)
        written = min(_WRITTEN.predict(self.written, self._writing(calls)), calls.most_written)
        cached = read * (self.cached_share or 0)
        return {"prompt_tokens": read, "completion_tokens": written, "cached_tokens": cached}

    def duration(self, workload: Workload, usage: Mapping[str, float]) -> float | None:
        return _SECONDS.predict(self.seconds, self._working(workload, usage)) if self.seconds else None

    def after_usage(self, calls: Calls, usage: Mapping[str, int]) -> "Rates":
        """`usage` is the whole job's."""
        read, written, cached = (
            usage.get(f"{calls.usage_prefix}{kind}_tokens", 0) for kind in ("prompt", "completion", "cached")
        )
        if not read:
            return self
        share = min(cached / read, 1)
        if self.cached_share is not None:
            share += (1 - _LAST_JOBS_WEIGHT) * (self.cached_share - share)
        law = _JUDGED if calls.usage_prefix else _READ
        # The answer's length is in tokens, so it needs what the prompts have just shown.
        new = replace(self, read=law.learn(self.read, calls.sent, read), cached_share=share)
        return replace(new, written=_WRITTEN.learn(self.written, new._writing(calls), written))

    def after_seconds(self, workload: Workload, usage: Mapping[str, int], seconds: float) -> "Rates":
        counted = usage if usage.get("prompt_tokens") else self.usage(workload.calls[0])
        return replace(self, seconds=_SECONDS.learn(self.seconds, self._working(workload, counted), seconds))

    def _writing(self, calls: Calls) -> Amounts:
        return calls.replies | {"like_answer": _READ.predict(self.read, calls.answers)}

    def _working(self, workload: Workload, usage: Mapping[str, float]) -> Amounts:
        tokens = _READ.predict(self.read, workload.one_pass)
        amounts = workload.steps | {name: passes * tokens for name, passes in workload.passes.items()}
        amounts["attended"] = workload.attention * tokens**2
        read, written = usage["prompt_tokens"], usage.get("completion_tokens", 0)
        if lanes := workload.concurrency:
            return amounts | {"read": read / lanes, "written": written / lanes}
        return amounts | {"decoded": written}
