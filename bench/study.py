"""Does a study's default budget find what full jobs on every conversation do, for a fifth of their tokens?

python -m bench.study [bikes|hotel] [--seed N] [--work FILE] [--no-full]

With the real model. The full jobs take about 8 CPU-minutes, and `--work` keeps them for the next run.
"""

import argparse
import io
import json
import sys
import tomllib
from collections import Counter
from contextlib import closing
from pathlib import Path

from apportion import Catalog
from apportion.schema.parsing import parse
from apportion.schema.study import StudySettings, Summary
from apportion.studies.reading import StudyFile
from apportion_app.commands.local_study import LocalStudy
from apportion_app.commands.saved_work import SavedWork
from apportion_app.commands.study_view import print_summary
from apportion_app.commands.terminal import progress_bars

SETS = tomllib.loads(Path(__file__).with_name("study_conversations.toml").read_text(encoding="utf-8"))
FULL = {"budget": {"per_player": 16}}


def logs(name: str) -> StudyFile:
    system = " ".join(sentence for sentence, _ in SETS[name]["system"])
    conversations = [
        [
            {"role": role, "content": text}
            for role, text in zip(("system", "user", "assistant"), (system, *turn), strict=True)
        ]
        for turn in SETS[name]["turns"]
    ]
    return StudyFile(io.BytesIO(json.dumps({"snapshots": conversations}).encode()))


def studied(
    name: str, explanation: dict[str, object], work: SavedWork
) -> tuple[Summary, Counter[str], Counter[str]]:
    """With the usage of the members alone, and with the checks."""
    settings = parse(StudySettings, {"config": {"explanation": explanation}})
    with progress_bars() as progress:
        study = LocalStudy(logs(name), settings, Catalog(), work, progress)
        study.run_members()
        members = study.usage.copy()
        summary = study.summary()
    print_summary(summary)
    print(f"Members: {dict(members)}. With the checks: {dict(study.usage)}.\n")
    return summary, members, study.usage


def safe(summary: Summary) -> set[str]:
    return {one.text for one in summary.players if one.safe_to_cut}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", nargs="?", choices=SETS, default="bikes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", type=Path)
    parser.add_argument("--no-full", action="store_true", help="check only what was planted")
    args = parser.parse_args()
    with closing(SavedWork(args.work)) as work:
        summary, _, spent = studied(args.name, {"seed": args.seed}, work)
        listed = Counter(kind for sentence, kind in SETS[args.name]["system"] if sentence in safe(summary))
        planted = Counter(kind for _, kind in SETS[args.name]["system"])
        held = {
            "every useless sentence is listed": listed["useless"] == planted["useless"],
            "at most one duplicate is listed": listed["duplicate"] <= 1,
            "the rarely needed sentence is not": not listed["rare"],
        }
        if not args.no_full:
            full, full_jobs, _ = studied(args.name, FULL, work)
            share = spent["prompt_tokens"] / full_jobs["prompt_tokens"]
            held |= {
                "the same top 3": [one.key for one in summary.players[:3]]
                == [one.key for one in full.players[:3]],
                "the same cut": safe(summary) == safe(full),
                f"{share:.1%} of the full jobs' tokens, with our checks and without theirs": share <= 0.2,
            }
    for claim, holds in held.items():
        print("yes:" if holds else "NO:", claim)
    sys.exit(not all(held.values()))


if __name__ == "__main__":
    main()
