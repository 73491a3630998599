"""A plugin backend that does what a conversation's system message says, and notes each prompt it answers."""

import json
import os
import signal
import time
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

from apportion import sharing
from apportion.backends.base import GeneratingModel, Generation
from apportion.backends.declarations import Declaration
from apportion.errors import BackendError
from apportion.games.checkpoints import checkpoint
from apportion.games.estimator import Option
from apportion.games.estimators.regression import KERNEL

CHUNK = 8


class ScriptedModel(Declaration):
    implementation: ClassVar[str] = "scripted:Scripted"

    kind: Literal["scripted"] = "scripted"
    journals: Path
    loads: bool = True

    @property
    def default_value_fn(self):
        return "tfidf_cosine"


class Scripted(GeneratingModel):
    def __init__(self, declaration):
        if not declaration.loads:
            raise BackendError("the weights are missing")
        self.journals, self.calls = declaration.journals, 0

    def describe(self):
        return {"revision": "1"}

    def usage(self):
        return {"calls": self.calls}

    def generate(self, prompts, max_new_tokens, *, logprobs=False, draft=None):
        """The script's keys: `name` of the journal, `delay` of a chunk until it is hurried, and a `fault`."""
        script, text = json.loads(prompts[0].messages[0].content), prompts[0].messages[1].content
        journal = self.journals / script["name"]
        if script["fault"] == "unhelpful" and not sharing._divider.get():
            raise BackendError("only the job's owner may ask")
        for start in range(0, len(prompts), CHUNK):
            chunk = list(enumerate(prompts[start : start + CHUNK], start))
            with journal.open("a") as notes:
                notes.write("".join(f"{os.getpid()} {prompt.digest().hex()}\n" for _, prompt in chunk))
            if script["fault"] == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if script["fault"] in ("backend", "bug"):
                raise {"backend": BackendError, "bug": ValueError}[script["fault"]](f"cannot answer {text}")
            done = time.monotonic() + script["delay"]
            while time.monotonic() < done and not journal.with_suffix(".hurry").exists():
                time.sleep(0.01)
                if script["fault"] == "silence":
                    yield []
            self.calls += len(chunk)
            yield [(index, Generation(prompt.messages[1].content)) for index, prompt in chunk]


def _ponder(task, evidence):
    """Concludes only once it is hurried, and notes in its file when it begins and ends."""
    file = Path(task.options["file"])
    with file.open("a", buffering=1) as notes:
        notes.write("began\n")
        try:
            while not file.with_suffix(".hurry").exists():
                checkpoint()
                time.sleep(0.01)
        finally:
            notes.write("ended\n")
    return KERNEL.conclude(task, evidence)


PONDERING = replace(
    KERNEL, name="pondering", conclude=_ponder, options={**KERNEL.options, "file": Option(str, "", "A path.")}
)


def called_back(*_):
    print("called back", flush=True)
