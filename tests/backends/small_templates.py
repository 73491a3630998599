"""Small chat templates, one for each way in which published ones write the assistant's turn."""

import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

CONTROLS = ["<s>", "</s>", "<|go|>", "<|stop|>", "<|to|>", "<|say|>", "<|call|>", "<|q|>", "[CALLS]"]
PLAIN_CONTROLS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]

_TOOLS = "{% if tools %}<|go|>tools\n{{ tools | tojson }}<|stop|>{% endif %}"
_CALLS = "{% for c in m.tool_calls %}<tool_call>\n{{ c.function | tojson }}\n</tool_call>{% endfor %}"
_SAID = "{{ m.content.split('</think>')[-1] | trim }}"
_THOUGHT = "{{ m.content.split('</think>')[0].replace('<think>', '') | trim if '</think>' in m.content }}"
_EMPTY_THINKING = "{{ '<think>\n\n</think>\n\n' }}"


def _turns(assistant, opened="", header="{{ '<|go|>assistant\n' }}"):
    return (
        _TOOLS + "{% for m in messages %}{% if m.role == 'assistant' %}" + header + assistant + "{% else %}"
        "<|go|>{{ m.role }}\n{{ m.content }}<|stop|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}" + header + opened + "{% endif %}"
    )


_THINKING = (
    "{% if loop.last %}<think>\n" + _THOUGHT + "\n</think>\n\n{% endif %}" + _SAID + _CALLS + "<|stop|>"
)
TEMPLATES = {
    "empty thinking": _turns(
        _THINKING, "{% if enable_thinking is false %}" + _EMPTY_THINKING + "{% endif %}"
    ),
    "open thinking": _turns(_THINKING, "{{ '<think>\n' }}"),
    "thinking closed at once": _turns("<think></think>" + _SAID + _CALLS + "<|stop|>", "{{ '<think>\n' }}"),
    "thinking never shown": _turns(_SAID + _CALLS + "<|stop|>", "{{ '<think>\n' }}"),
    "channels": _turns(
        "{% if m.thinking and loop.last %}<|to|>self<|say|>{{ m.thinking }}<|stop|><|go|>assistant{% endif %}"
        "{% if m.tool_calls %} use={{ m.tool_calls[0].function.name }}<|say|>"
        "{{ m.tool_calls[0].function.arguments | tojson }}<|call|>"
        "{% else %}<|to|>user<|say|>{{ m.content }}<|stop|>{% endif %}",
        header="<|go|>assistant",
    ),
    "one call and no text": _turns(
        "{% if m.tool_calls %}{{ raise_exception('One') if m.tool_calls[1] }}"
        "{{ m.tool_calls[0].function | tojson }}{% else %}{{ m.content }}{% endif %}<|stop|>"
    ),
    "a space and short ids": _turns(
        "{% for c in m.tool_calls %}{{ raise_exception('Nine') if c.id | length != 9 }}"
        "[CALLS][{{ c.function | tojson }}, {{ c.id }}]{% else %} {{ m.content }}{% endfor %}</s>",
        header="",
    ),
    "quoted by tokens": _turns(
        "{% for c in m.tool_calls %}<tool_call>{{ c.function.name }}"
        "{% for k, v in c.function.arguments | items %} {{ k }}:<|q|>{{ v }}<|q|>{% endfor %}"
        "</tool_call>{% endfor %}{{ m.content }}{{ '<|call|>' if m.tool_calls else '<|stop|>' }}"
    ),
    "thinking only before calls": _turns(
        "{% if m.thinking and m.tool_calls %}<|to|>{{ m.thinking }}<|say|>{% endif %}"
        "{% for c in m.tool_calls %}<tool_call>{{ c.function.name }}("
        "{% for k, v in c.function.arguments | items %}{{ ',' if not loop.first }}{{ k }}:"
        "{{ '<|q|>' + v + '<|q|>' if v is string else v | string | replace(\"'\", '') | replace(' ', '') }}"
        "{% endfor %})</tool_call>{% endfor %}{{ m.content }}<|stop|>"
    ),
    "a name first": _turns(
        "{% for c in m.tool_calls %}{{ c.function.name }}<|say|>{{ c.function.arguments | tojson }}"
        "{% else %}all<|say|>{{ m.content }}{% endfor %}<|stop|>"
    ),
}


def small_tokenizer(template, sentencepiece=False):
    """Bytes or characters, with a space that joins the next word."""
    space = "▁" if sentencepiece else "Ġ"
    alphabet = (
        [space, "\n", *map(chr, range(33, 127))] if sentencepiece else pre_tokenizers.ByteLevel.alphabet()
    )
    merges = [(space, "Y"), (space, "u")]
    pieces = [*sorted(alphabet), *map("".join, merges)]
    core = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, merges))
    if sentencepiece:
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        core.decoder = decoders.Metaspace(prepend_scheme="first")
    else:
        core.pre_tokenizer, core.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
    core.add_special_tokens(CONTROLS)
    core.add_tokens([AddedToken(token, normalized=False) for token in PLAIN_CONTROLS])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="</s>", chat_template=template
    )
