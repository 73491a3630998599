"""One agent's conversation, as each format logs it."""

import json

SYSTEM = "You answer for a bicycle shop. Keep it short."
QUESTION = "Is the blue helmet in stock?"
REMARK = "Let me look."
RESULT = "Two are left. More come on Monday."
ANSWER = "Yes, two are left."
MODEL = "some-hosted-model"
ARGUMENTS = {"item": "blue helmet"}
SCHEMA = {"type": "object", "properties": {"item": {"type": "string"}}}
FUNCTION = {"name": "stock", "description": "Counts an item.", "parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
# The id that a call gets where the format has none.
ID = "call_2_0"
CALL = {"id": ID, "type": "function", "function": {"name": "stock", "arguments": json.dumps(ARGUMENTS)}}

ASKED = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "content": REMARK, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": ID, "content": RESULT},
]
SAID = {"role": "assistant", "content": ANSWER}
CHAT = {"model": MODEL, "messages": [*ASKED, SAID], "tools": [TOOL]}
CHAT_REQUEST = {"model": MODEL, "messages": ASKED, "tools": [TOOL], "temperature": 0.2, "stop": None}
NULLS = {"refusal": None, "audio": None, "function_call": None, "tool_calls": None, "annotations": []}
CHAT_RESPONSE = {
    "object": "chat.completion",
    "model": f"{MODEL}-2026-01-01",
    "choices": [{"index": 0, "message": SAID | NULLS | {"reasoning_content": "Two."}, "logprobs": None}],
    "usage": {"prompt_tokens": 40},
}

ITEMS = [
    {"role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": REMARK}]},
    {"type": "function_call", "id": "fc_1", "call_id": ID, **CALL["function"], "status": "completed"},
    {"type": "function_call_output", "call_id": ID, "output": RESULT},
]
OUTPUT = [
    {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Two."}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
]
RESPONSES = {
    "model": MODEL,
    "instructions": SYSTEM,
    "tools": [{"parameters": SCHEMA, "strict": None, "type": "function", **FUNCTION}],
}

ANTHROPIC = {
    "model": MODEL,
    "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
    "tools": [{"name": "stock", "description": FUNCTION["description"], "input_schema": SCHEMA}],
    "messages": [
        {"role": "user", "content": QUESTION},
        {
            "role": "assistant",
            "content": [
                {"type": "text", "text": REMARK, "citations": None},
                {"type": "tool_use", "id": ID, "name": "stock", "input": ARGUMENTS},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": ID, "content": [{"type": "text", "text": RESULT}]}
            ],
        },
    ],
}
ANTHROPIC_RESPONSE = {
    "type": "message",
    "role": "assistant",
    "stop_reason": "end_turn",
    "content": [
        {"type": "thinking", "thinking": "Two.", "signature": "c2ln"},
        {"type": "text", "text": ANSWER[:5]},
        {"type": "text", "text": ANSWER[5:], "citations": [{"type": "char_location"}]},
    ],
}

GEMINI_FUNCTION = FUNCTION | {
    "parameters": {"type": "OBJECT", "properties": {"item": {"type": "STRING", "enum": None}}}
}
CANDIDATES = [{"content": {"role": "model", "parts": [{"text": "Two.", "thought": True}, {"text": ANSWER}]}}]


def gemini_contents(call, response, role="user", **nulls):
    parts = [
        ("user", [{"text": QUESTION}]),
        ("model", [{"text": REMARK}, {call: {"name": "stock", "args": ARGUMENTS}}]),
        (role, [{response: {"name": "stock", "response": {"result": RESULT}}}]),
    ]
    return [{"role": role, "parts": [nulls | part for part in some]} for role, some in parts]


def text(content):
    return {"type": "text", "content": content}


ATTRIBUTES = {
    "gen_ai.request.model": MODEL,
    "gen_ai.system_instructions": [text(SYSTEM)],
    "gen_ai.tool.definitions": [{"type": "function", **FUNCTION}],
    "gen_ai.input.messages": [
        {"role": "user", "parts": [text(QUESTION)]},
        {
            "role": "assistant",
            "parts": [text(REMARK), {"type": "tool_call", "id": ID, "name": "stock", "arguments": ARGUMENTS}],
        },
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": ID, "response": RESULT}]},
    ],
    "gen_ai.output.messages": [{"role": "assistant", "parts": [text(ANSWER)], "finish_reason": "stop"}],
}
IN_STRINGS = {key: one if isinstance(one, str) else json.dumps(one) for key, one in ATTRIBUTES.items()}
NUMBERED = {
    **{f"gen_ai.prompt.{i}.{key}": m[key] for i, m in enumerate(ASKED) for key in m if key != "tool_calls"},
    **{f"gen_ai.prompt.2.tool_calls.0.{key}": one for key, one in CALL["function"].items()},
    **{f"gen_ai.completion.0.{key}": one for key, one in SAID.items()},
    **{f"llm.request.functions.0.{key}": one for key, one in FUNCTION.items()},
    "llm.request.functions.0.parameters": json.dumps(SCHEMA),
    "gen_ai.response.model": MODEL,
}


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": k, "value": any_value(v)} for k, v in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(any_value, value))}}
    return {"stringValue": value}


def otlp_span(attributes, start):
    return {"startTimeUnixNano": start, "attributes": any_value(attributes)["kvlistValue"]["values"]}


LANGCHAIN_CALL = {"name": "stock", "args": ARGUMENTS, "id": ID, "type": "tool_call"}
LANGCHAIN = [
    ("system", {"content": SYSTEM, "name": None, "additional_kwargs": {}}),
    ("human", {"content": QUESTION, "id": "m1"}),
    (
        "ai",
        {
            "content": ANTHROPIC["messages"][1]["content"],
            "tool_calls": [LANGCHAIN_CALL],
            "additional_kwargs": {"tool_calls": [CALL], "refusal": None},
        },
    ),
    ("tool", {"content": RESULT, "name": "stock", "tool_call_id": ID, "artifact": {"rows": 2}}),
    ("ai", {"content": ANSWER, "invalid_tool_calls": [], "response_metadata": {"model_name": MODEL}}),
]
SERIALIZED = [
    {"lc": 1, "type": "constructor", "id": ["langchain", f"{kind.title()}Message"], "kwargs": fields}
    for kind, fields in LANGCHAIN
]
GENERATION = {
    "type": "GENERATION",
    "traceId": "t1",
    "startTime": "2026-03-01T10:00:05Z",
    "model": MODEL,
    "input": {"tools": [TOOL], "messages": ASKED},
    "output": SAID,
    "metadata": {"scope": {"name": "sdk"}},
}

FORMATS = {
    "chat with response": CHAT_REQUEST | {"response": CHAT_RESPONSE},
    "chat merged": CHAT_RESPONSE | CHAT_REQUEST,
    "chat in strings": {"request": json.dumps(CHAT_REQUEST), "response": json.dumps(CHAT_RESPONSE)},
    "chat answer twice": CHAT | {"response": CHAT_RESPONSE},
    "chat batch": {"body": CHAT_REQUEST, "response": {"status_code": 200, "body": CHAT_RESPONSE}},
    "chat functions": {
        "model": MODEL,
        "functions": [FUNCTION],
        "messages": [
            *ASKED[:2],
            {"role": "assistant", "content": REMARK, "function_call": CALL["function"]},
            {"role": "function", "name": "stock", "content": RESULT},
        ],
        "output": ANSWER,
    },
    "chat with copies": CHAT | {"prompt": QUESTION, "user_query": QUESTION, "contexts": [{"text": RESULT}]},
    "responses": RESPONSES | {"input": ITEMS, "output": OUTPUT, "output_text": ANSWER},
    "responses echoed": {
        "input": ITEMS,
        "tools": [FUNCTION],
        "response": RESPONSES
        | {"tools": [FUNCTION | {"strict": True}], "object": "response", "output": OUTPUT},
    },
    "anthropic": {"request": ANTHROPIC, "response": ANTHROPIC_RESPONSE},
    "anthropic blocks": ANTHROPIC | {"output": ANTHROPIC_RESPONSE["content"]},
    "gemini rest": {
        "systemInstruction": {"parts": [{"text": SYSTEM}]},
        "tools": [{"functionDeclarations": [GEMINI_FUNCTION]}],
        "contents": gemini_contents("functionCall", "functionResponse"),
        "response": {"candidates": CANDIDATES, "modelVersion": MODEL},
    },
    "gemini sdk": {
        "model": f"models/{MODEL}",
        "config": {
            "system_instruction": SYSTEM,
            "tools": [{"function_declarations": [GEMINI_FUNCTION], "google_search": None}],
        },
        "contents": gemini_contents(
            "function_call", "function_response", "tool", text=None, inline_data=None
        ),
        "candidates": CANDIDATES,
    },
    "opentelemetry": ATTRIBUTES,
    "opentelemetry span": {"name": "chat", "context": {"trace_id": "0x1"}, "attributes": IN_STRINGS},
    "opentelemetry event": {"attributes": {"a.b": 1}, "events": [{"attributes": ATTRIBUTES}]},
    "opentelemetry numbered": {"attributes": NUMBERED},
    "opentelemetry export": {
        "resourceSpans": [
            {
                "scopeSpans": [
                    {"spans": [otlp_span(IN_STRINGS, "20"), otlp_span({"gen_ai.prompt": "earlier"}, "3")]},
                    {"spans": [otlp_span({"http.route": "/"}, "99")]},
                ]
            }
        ]
    },
    "langchain": CHAT | {"messages": [{"type": kind, "data": fields} for kind, fields in LANGCHAIN]},
    "langchain dumps": {
        "tools": [TOOL],
        "messages": [{"type": kind, **fields} for kind, fields in LANGCHAIN],
    },
    "langsmith": {
        "inputs": {"messages": [SERIALIZED[:-1]]},
        "outputs": {"generations": [[{"text": ANSWER, "message": SERIALIZED[-1]}]], "llm_output": None},
        "extra": {"invocation_params": {"model": MODEL, "tools": [TOOL]}},
    },
    "langfuse": GENERATION,
    "langfuse in strings": GENERATION | {key: json.dumps(GENERATION[key]) for key in ("input", "output")},
    "langfuse with langchain": GENERATION
    | {
        "input": [
            *ASKED[:2],
            {"role": "assistant", "content": REMARK, "tool_calls": [LANGCHAIN_CALL]},
            ASKED[3],
            {"role": "tool", "content": TOOL},
        ]
    },
    "langfuse trace": {
        "input": {"question": QUESTION},
        "observations": [
            GENERATION,
            GENERATION | {"startTime": "2026-03-01T10:00:01Z", "input": ASKED[:2], "output": ASKED[2]},
            {"type": "SPAN", "startTime": "2026-03-01T10:00:09Z", "input": "other"},
        ],
    },
    "langgraph": GENERATION | {"output": {"messages": [*ASKED, SAID]}},
    "sharegpt": {
        "model": MODEL,
        "system": SYSTEM,
        "tools": json.dumps([FUNCTION]),
        "conversations": [
            {"from": "human", "value": QUESTION},
            {"from": "gpt", "value": REMARK},
            {"from": "function_call", "value": json.dumps({"name": "stock", "arguments": ARGUMENTS})},
            {"from": "observation", "value": RESULT},
            {"from": "gpt", "value": ANSWER},
        ],
    },
}
