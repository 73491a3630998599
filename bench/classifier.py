"""Default jobs beside shap's `Explainer`, on the same classifier and texts.

pip install shap
python -m bench.classifier [--texts 0 5 10] [--dtype bfloat16] [--threads 1]    all 20 take 20 CPU-minutes

shap's pipeline returns log-odds, which is what the curves measure. It is otherwise left as it comes.
A curve removes words from the highest value down, and a smaller area under it is better. Apportion deletes
absent words and shap masks them, so both kinds of curve are drawn. The reviews are model-written.
"""

import argparse
import re
import time
from pathlib import Path

import numpy as np
import shap
import torch
import transformers
from scipy.special import expit

import apportion
from apportion.backends.declarations import TransformersModel
from apportion.backends.loading import load

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = (Path(__file__).parent / "data" / "reviews.txt").read_text().splitlines()
REMOVED = np.array([0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1])
COLUMNS = "CPU s, wall s; areas: log-odds and probability when deleted, then when masked"


def timed(work, *arguments):
    cpu, wall = time.process_time(), time.perf_counter()
    result = work(*arguments)
    return result, [time.process_time() - cpu, time.perf_counter() - wall]


def by_word(tokenizer, text, token_values):
    starts = [word.start() for word in re.finditer(r"\S+", text)]
    offsets = tokenizer(text, return_offsets_mapping=True)["offset_mapping"]
    owners = np.searchsorted(starts, [start for start, _ in offsets[1:-1]], side="right") - 1
    return np.bincount(owners, token_values[1:-1], len(starts))


@torch.inference_mode()
def areas(pipeline, text, label, values):
    words, ranks = np.array(text.split()), np.argsort(np.argsort(-values, kind="stable"))
    found = []
    for absent in ("", pipeline.tokenizer.mask_token):
        texts = [" ".join(np.where(ranks >= round(share * len(words)), words, absent)) for share in REMOVED]
        logits = [pipeline.model(**pipeline.tokenizer(one, return_tensors="pt")).logits[0] for one in texts]
        odds = np.array([float(one[label]) - float(one[1 - label]) for one in logits])
        found += [np.trapezoid(odds, REMOVED), np.trapezoid(expit(odds), REMOVED)]
    return found


def line(name, figures):
    return f"  {name:10}" + "".join(f"{figure:9.3f}" for figure in figures)


def main(options):
    if options.threads:
        torch.set_num_threads(options.threads)
    declaration = TransformersModel(model_id=MODEL, dtype=options.dtype, device="cpu")
    catalog = apportion.Catalog(models=[declaration])
    pipeline = transformers.pipeline(
        "text-classification", MODEL, top_k=None, dtype=options.dtype, device="cpu"
    )
    explainer = shap.Explainer(shap.models.TransformersPipeline(pipeline, rescale_to_logits=True))
    # Neither loading nor the compilation of shap's kernels is timed.
    list(load(declaration).classify([("Warm up.",)]))
    explainer(["Warm up, please."], silent=True)
    rows = []
    print(COLUMNS)
    for text in [TEXTS[number] for number in options.texts] or TEXTS:
        ours, our_times = timed(apportion.explain, {"prompt": text}, catalog)
        theirs, their_times = timed(lambda one: explainer([one], silent=True), text)
        label = pipeline.model.config.label2id[ours.answer]
        values = (np.array(ours.values), by_word(pipeline.tokenizer, text, theirs.values[0][:, label]))
        times = (our_times, their_times)
        rows.append(
            [[*own, *areas(pipeline, text, label, one)] for own, one in zip(times, values, strict=True)]
        )
        print(f"{len(text.split())} words, {ours.answer}, {ours.evaluations} evaluations")
        print(*map(line, ("Apportion", "shap"), rows[-1]), sep="\n", flush=True)
    ours, theirs = np.transpose(rows, (1, 0, 2))
    print("Means", *map(line, ("Apportion", "shap"), (ours.mean(axis=0), theirs.mean(axis=0))), sep="\n")
    shares, gaps = ours[:, 0] / theirs[:, 0], (ours - theirs)[:, 2:]
    cpu, wall = ours[:, :2].sum(axis=0) / theirs[:, :2].sum(axis=0)
    print(f"Our share of its time: CPU {cpu:.3f} ({shares.min():.3f} to {shares.max():.3f}), wall {wall:.3f}")
    print(f"Texts with our area the smaller: {(gaps < 0).sum(axis=0)} of {len(gaps)}")
    print(f"Standard errors of the mean differences: {np.round(gaps.std(axis=0) / len(gaps) ** 0.5, 3)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--texts", type=int, nargs="*", default=[], help="Their numbers, from 0.")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--threads", type=int)
    main(parser.parse_args())
