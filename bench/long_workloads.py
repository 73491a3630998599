"""Long prompts from a folder of questions, and the pass that they are timed in.

Each file is a list of `question`, `answer`, `paragraphs` (each with `sentences`) and `gold` (paragraph,
sentence) pairs. bench/data/questions.json is model-written, and has 8,000 tokens. A FOLDER of public data
holds hotpot.json, wice.json and squad_long.json, and is not in this repository.
"""

import json
import time
from itertools import chain
from pathlib import Path

import apportion
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.backends.declarations import DEFAULT_MODEL_ID, TransformersModel
from apportion.backends.loading import load
from apportion.plan import make_plan
from apportion.schema.parsing import parse
from apportion.schema.request import Request
from bench.workloads import Workload

OWN_FOLDER = Path(__file__).with_name("data")
SYSTEM = "You are a helpful assistant. Answer in one sentence."


def long_workload(folder, data, index, tokens):
    """A question with its gold sentence and that one's neighbours, padded with other questions' text."""
    questions = json.loads((folder / f"{data}.json").read_text())
    own, count = questions[index], ChatTokenizer(DEFAULT_MODEL_ID).answer_ids
    places = [
        (paragraph, position)
        for paragraph, one in enumerate(own["paragraphs"])
        for position in range(len(one["sentences"]))
    ]
    gold = places.index(tuple(own["gold"][0]))
    sentences = _sentences(own)
    nearest_first = sorted(range(len(sentences)), key=lambda place: abs(place - gold))
    padding = chain.from_iterable(map(_sentences, questions[index + 1 :] + questions[:index]))
    chosen, seen, left = [], {""}, tokens
    for place, text in chain(((at, sentences[at]) for at in nearest_first), enumerate(padding, len(places))):
        if left > 0 and text not in seen:
            chosen.append((place, text))
            seen.add(text)
            left -= len(count(f" {text}"))
    if left > 0:
        raise SystemExit(f"{data}.json has only {tokens - left} tokens")
    return Workload(
        SYSTEM, [text for _, text in sorted(chosen)], f"\n\nQuestion: {own['question']}", own["answer"]
    )


def _sentences(question):
    return [text.strip() for paragraph in question["paragraphs"] for text in paragraph["sentences"]]


def timed(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def one_pass(body):
    """The seconds to score a request's whole prompt and answer once."""
    game = make_plan(parse(Request, body), apportion.Catalog()).subject.game
    model, (first, *others) = load(TransformersModel(model_id=DEFAULT_MODEL_ID)), game.prompt.messages

    def seconds(attempt):
        # A new first word keeps earlier keys from being reused, and an empty prompt from forming a trunk.
        whole = game.prompt._replace(messages=(first.with_content(f"{attempt}. {first.content}"), *others))
        empty = game.prompt._replace(messages=(first.with_content(""),), tools=None)
        return timed(list, model.score([whole, empty], [model.answer_text(game.logged)]))[0]

    return min(map(seconds, range(2)))
