"""Studies of a model whose every rule is known: an answer's word is likely if the prompt holds it."""

import io
import json
import re
import zlib

from apportion import Catalog
from apportion.backends.base import Scores
from apportion.explain import run
from apportion.games.ledger import Ledger
from apportion.schema.parsing import parse
from apportion.schema.study import StudySettings
from apportion.studies.check_plans import plan_check
from apportion.studies.cut import advance, with_cut
from apportion.studies.members import design_study, plan_member
from apportion.studies.reading import StudyFile
from apportion.studies.recurrence import Member
from apportion.studies.summary import summarize

USELESS = ["Our founder likes green tea.", "Ferns grow here."]
TWINS = ["Repairs take Monday.", "Expect repairs on Monday too."]
HOURS, RARE = "Doors open early.", "Passwords spell tulip."
SYSTEM = [HOURS, USELESS[0], TWINS[0], RARE, TWINS[1], USELESS[1]]


class WordModel:
    nats_for_a_missing_word = 4.0

    def describe(self):
        return {}

    def usage(self):
        return {}

    def answer_text(self, answer):
        return answer.content

    def token_offsets(self, answer):
        return [word.start() for word in re.finditer(r"\s*\S+", answer)]

    def score(self, prompts, answers, reference=None):
        yield [
            (row, Scores([self._logprobs(prompt, one) for one in answers]))
            for row, prompt in enumerate(prompts)
        ]

    def _logprobs(self, prompt, answer):
        text = " ".join(message.content for message in prompt.messages)
        known, jitter = set(re.findall(r"\w+", text)), zlib.crc32(text.encode()) / 2**32 / 50
        return [
            -jitter - self.nats_for_a_missing_word * (word.strip(".") not in known) for word in answer.split()
        ]


def log(question, answer, system=SYSTEM):
    roles = {"system": " ".join(system), "user": question, "assistant": answer}
    return {"messages": [{"role": role, "content": content} for role, content in roles.items()]}


def logs(count, system=SYSTEM):
    """The rare sentence gives one claim of one long answer."""
    answers = ["Come back Monday." if index % 3 == 1 else "We open early." for index in range(count)]
    answers[5] = "The secret is tulip. " + "This part is as likely with any prompt at all. " * 6
    return [log(f"What about case {index}?", answer, system) for index, answer in enumerate(answers)]


def planned(snapshots, config=None, catalog=None, **settings):
    file = StudyFile(io.BytesIO(json.dumps({"snapshots": snapshots}).encode()))
    settings, catalog = parse(StudySettings, {"config": config or {}, **settings}), catalog or Catalog()
    design = design_study(file, settings.config, catalog)
    return [plan_member(entry, settings, design, catalog) for entry in file]


def members(jobs):
    return [Member(index, f"job{index}", run(plan, Ledger())) for index, (_, plan) in enumerate(jobs)]


def checked(jobs, found, fails=lambda check: False):
    """The summary after every check, and the checks' results."""
    summary, inquiry = summarize(lambda: found)
    rounds = []
    while checks := inquiry.checks:
        rounds.append({})
        for check in checks:
            body, plan = jobs[check.member]
            _, job = plan_check(body, plan.summary(), check, Catalog())
            if not fails(check):
                rounds[-1][check.member] = run(job, Ledger())
        inquiry = type(inquiry).model_validate_json(advance(inquiry, rounds[-1]).model_dump_json())
    return with_cut(summary, inquiry), rounds
