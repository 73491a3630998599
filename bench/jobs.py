"""Workloads as the bodies of jobs."""

from itertools import accumulate

from apportion.backends.declarations import DEFAULT_MODEL_ID

CONFIG = f'[[models]]\nkind = "transformers"\nmodel_id = "{DEFAULT_MODEL_ID}"'


def request_for(workload, model_id=DEFAULT_MODEL_ID, kind="transformers", **explanation):
    """The workload's own players, unless `players` names a partition."""
    if "players" not in explanation:
        starts = accumulate((len(player) + 1 for player in workload.players), initial=0)
        explanation["spans"] = [
            {"start": start, "end": start + len(player)}
            for player, start in zip(workload.players, starts, strict=False)
        ]
    messages = [
        {"role": "system", "content": workload.system},
        {"role": "user", "content": " ".join(workload.players) + workload.tail},
        {"role": "assistant", "content": workload.answer},
    ]
    config = {
        "backend": {"kind": kind, "model_id": model_id},
        "explanation": {"roles": ["user"], **explanation},
    }
    return {"snapshot": {"messages": messages}, "config": config}
