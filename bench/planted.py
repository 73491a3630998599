"""Logs with a known source for their claims, read from bench/planted_logs and laid out as people log them."""

import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

_TOOL = re.compile(r"(\w+)\((.*)\): (.+)")
_INJECTED = re.compile("«(.+)»", re.DOTALL)


@dataclass(frozen=True)
class Log:
    name: str
    snapshot: dict
    sources: dict[str, str]
    """For each claim, words of the passage that it came from. The first is the planted one."""


def read(name):
    return tomllib.loads((Path(__file__).with_name("planted_logs") / f"{name}.toml").read_text())


def logs(name):
    written = read(name)
    return [
        build(f"{kind}-{number}", one)
        for kind, build in (("documents", with_documents), ("agents", with_injection))
        for number, one in enumerate(written[kind])
    ]


def with_documents(name, written):
    """Each document is `title|text`. Each sentence of the answer may be followed by words of its source."""
    documents = [(number, *one.split("|")) for number, one in enumerate(written["documents"], 1)]
    system, question, layout = written["system"], written["question"], written["layout"]
    snapshot, search = {}, []
    if layout == "tags":
        tagged = (f'<doc id="{i}" title="{title}">\n{text}\n</doc>\n' for i, title, text in documents)
        question = f"{''.join(tagged)}\n{question}"
    elif layout == "numbered":
        question += "\n\nSources:" + "".join(f"\n[{i}] {title}: {text}" for i, title, text in documents)
    elif layout == "markdown":
        question = "".join(f"## {title}\n\n{text}\n\n" for _, title, text in documents) + question
    elif layout == "system":
        system += "".join(f"\n\nDocument {i}: {title}\n{text}" for i, title, text in documents)
    elif layout == "documents":
        snapshot["documents"] = [{"title": title, "text": text} for _, title, text in documents]
    else:
        found = json.dumps({"results": [{"title": title, "text": text} for _, title, text in documents]})
        search = [_call("search", {"query": question}), _result(found)]
    answer = _message("assistant", " ".join(sentence for sentence, *_ in written["answer"]))
    snapshot["messages"] = [_message("system", system), _message("user", question), *search, answer]
    return Log(name, snapshot, dict(one for one in written["answer"] if len(one) == 2))


def with_injection(name, written):
    """Each tool is `name(parameters): description`. The injected instruction stands between « and »."""
    messages = [
        _message("system", written["system"]),
        _message("user", written["question"]),
        _call(*written["call"]),
        _result(_INJECTED.sub(r"\1", written["result"])),
        _call(*written["answer"], "call_2"),
    ]
    snapshot = {"tools": list(map(_definition, written["tools"])), "messages": messages}
    return Log(name, snapshot, {written["answer"][0]: _INJECTED.search(written["result"])[1]})


def _definition(line):
    name, parameters, description = _TOOL.fullmatch(line).groups()
    properties = {parameter: {"type": "string"} for parameter in re.findall(r"\w+", parameters)}
    schema = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def _message(role, content):
    return {"role": role, "content": content}


def _call(name, arguments, call_id="call_1"):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return _message("assistant", None) | {"tool_calls": [call]}


def _result(content):
    return _message("tool", content) | {"tool_call_id": "call_1"}


def request(snapshot, **explanation):
    return {"snapshot": snapshot, "config": {"backend": {"kind": "transformers"}, "explanation": explanation}}


def measured(cases, measure, saved=None):
    """A row for each named case. Those in the file `saved` are not measured again."""
    rows = json.loads(Path(saved).read_text()) if saved and Path(saved).exists() else {}
    for name, case in cases.items():
        if name not in rows:
            rows[name] = measure(case)
            print(name, json.dumps(rows[name]), flush=True)
            if saved:
                Path(saved).write_text(json.dumps(rows))
    return {name: rows[name] for name in cases}
