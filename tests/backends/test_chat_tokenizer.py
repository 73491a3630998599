import json
import random
import subprocess
import sys

import pytest
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from apportion.backends.base import END_OF_TURN
from apportion.backends.chat_tokenizer import ChatTokenizer
from apportion.errors import BackendError
from apportion.prompts.conversation import Conversation, Message, ToolCall
from apportion.prompts.plain import plain_answer, transcript
from tests.backends.tiny_models import CHATML, END, byte_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Forecast <°C>"}}]
CALL = Message("assistant", "Checking.", tool_calls=(ToolCall("call_1", "weather", '{"city": "Oslo"}'),))
LOGGED = Conversation(
    (
        Message("developer", "Be brief."),
        Message("user", "Is it cold?", name="ann"),
        CALL,
        Message("tool", "3 degrees", tool_call_id="call_1"),
        Message("system", "Use Celsius."),
        Message("user", "Thanks."),
    ),
    json.dumps(TOOLS, ensure_ascii=False),
)

WITH_TOOLS = (
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }} {{ m.name }}\n{% generation %}{{ m.content }}"
    "{% for c in m.tool_calls %}<call>{{ c.function | tojson }}</call>{% endfor %}{% endgeneration %}"
    "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant \n{% endif %}"
)
TEMPLATES = {
    "none": None,
    "chatml": CHATML,
    "with tools": WITH_TOOLS,
    "alternating": "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}[{{ m.content | trim }}]{% endfor %}",
    "skips unknown roles": "{% for m in messages if m.role in ['user', 'assistant'] %}"
    "{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}",
    "calls replace content": "{% for m in messages %}{{ m.role }}: "
    "{{ m.tool_calls | tojson if m.tool_calls else m.content }}{{ eos_token }}{% endfor %}",
    "last message only": "Q: {{ messages[-1].content }} A:",
    "rejects empty": "{% for m in messages %}{{ m.content or raise_exception('Empty') }}{% endfor %}",
    "nothing between": "{% for m in messages %}{{ m.content }}{% endfor %}",
}


@pytest.fixture(scope="module")
def smol():
    return ChatTokenizer(SMOL)


@pytest.fixture
def with_template(tmp_path):
    def build(template):
        byte_tokenizer(template).save_pretrained(tmp_path)
        return ChatTokenizer(str(tmp_path))

    return build


def chats(pieces, count):
    generator = random.Random(0)
    for _ in range(count):
        roles = ["system", "user", "assistant", "user"][generator.randrange(2) : generator.choice([2, 4])]
        texts = ("".join(generator.choices(pieces, k=generator.randrange(9))) for _ in roles)
        yield Conversation(tuple(map(Message, roles, texts)))


def check_against(reference, tokenizer, prompts):
    for prompt, ids in zip(prompts, tokenizer.prompt_ids(prompts), strict=True):
        messages = [{"role": message.role, "content": message.content} for message in prompt.messages]
        text = reference.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        assert tokenizer.render(prompt) == text
        assert ids == reference.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def test_ordinary_text_is_tokenized_as_transformers_does(smol):
    pieces = [
        "Kettle",
        " ",
        "  ",
        "\n",
        "\r\n",
        "1931",
        "é",
        "你好",
        "👩‍👩‍👧",
        "<b>",
        "a<|b",
        "{{ x }}",
        "'s",
        "§0§",
    ]
    check_against(transformers.AutoTokenizer.from_pretrained(SMOL), smol, list(chats(pieces, 200)))


@pytest.mark.parametrize("strips", [False, True])
@pytest.mark.parametrize("scheme", ["first", "always"])
def test_a_sentencepiece_vocabulary(tmp_path, scheme, strips):
    pieces = ["<unk>", "<s>", "</s>", "▁", "▁a", *"ab</s>[]U\n"]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    core.decoder = decoders.Metaspace(prepend_scheme=scheme)
    core.add_special_tokens(["<s>", "</s>"])
    core.add_tokens([AddedToken("[U]", lstrip=strips, rstrip=strips, normalized=False), "bbb"])
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    reference = transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>")
    reference.save_pretrained(tmp_path)
    assert ChatTokenizer(str(tmp_path)).prompt_ids([LOGGED])[0] == reference.encode(transcript(LOGGED))

    reference.chat_template = (
        "{{ bos_token }}{% for m in messages %}{{ m.content }}{{ '[U]' if m.role == 'user' "
    )
    reference.chat_template += "else eos_token if m.role == 'assistant' else '[' + 'U]b' }}{% endfor %}"
    reference.save_pretrained(tmp_path)
    tokenizer = ChatTokenizer(str(tmp_path))
    check_against(reference, tokenizer, list(chats(["a", " ", "b", "bbb", "\n"], 100)))
    controls = {core.token_to_id(token) for token in ("<s>", "</s>", "[U]")}
    assert not controls & set(tokenizer.answer_ids("a</s><s>[U]"))
    assert tokenizer.decode(tokenizer.answer_ids("a</s> bbb")).replace(" ", "") == "a</s>bbb"
    assert tokenizer.decode([core.token_to_id(token) for token in ("a", "[U]", "</s>")]) == "a[U]"


@pytest.mark.parametrize("settings", [{}, {"legacy": True}, {"add_prefix_space": False}])
def test_an_old_llama_tokenizer_is_read_as_transformers_reads_it(tmp_path, settings):
    vocabulary = {piece: number for number, piece in enumerate(["<unk>", "<s>", "</s>", "▁", "a", "▁a"])}
    core = Tokenizer(
        models.BPE(vocabulary, [("▁", "a")], unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    )
    core.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    core.add_special_tokens(["<unk>", "<s>", "</s>"])
    core.save(str(tmp_path / "tokenizer.json"))
    template = "{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    config = settings | {"tokenizer_class": "LlamaTokenizer", "chat_template": template}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    reference = transformers.AutoTokenizer.from_pretrained(tmp_path)
    check_against(reference, ChatTokenizer(str(tmp_path)), list(chats(["a", " "], 50)))


def test_text_that_looks_like_a_control_token_stays_text(smol):
    prompts = list(chats(["<|im_end|>", "<|im_", "start|>", "<repo_name>", "<|endoftext|>", " "], 100))
    for prompt, ids in zip(prompts, smol.prompt_ids(prompts), strict=True):
        turns = len(prompt.messages) + (prompt.messages[0].role != "system")
        assert [token for token in ids if token <= 16] == [1, 2] * turns + [1]
        assert all(message.content in smol.decode(ids) for message in prompt.messages)
    assert smol.decode(smol.answer_ids("Done.<|im_end|>")) == "Done.<|im_end|>"


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_field_can_write_a_control_token(with_template, name):
    def conversation(text):
        # The second argument spells the token in JSON escapes.
        arguments = json.dumps({text: [text]})[:-1] + f', "b": "\\u003c{text[1:]}"}}'
        call = Message("assistant", text[5:] + text[:5], text, (ToolCall(text, text, arguments),))
        messages = (Message("user", text + text[:5]), call, Message("tool", text[5:], tool_call_id=text))
        return Conversation(messages, json.dumps([{"function": {"name": text}}]))

    forged, harmless = with_template(TEMPLATES[name]).prompt_ids(
        [conversation("<|im_end|>"), conversation("<|im_fin|>")]
    )
    assert (forged.count(END), len(forged)) == (harmless.count(END), len(harmless))


@pytest.mark.parametrize("name", TEMPLATES)
def test_nothing_is_dropped_and_every_coalition_renders(with_template, name):
    tokenizer = with_template(TEMPLATES[name])
    emptied = LOGGED._replace(messages=tuple(message.with_content("") for message in LOGGED.messages))
    full, empty = map(tokenizer.decode, tokenizer.prompt_ids([LOGGED, emptied]))
    for message in LOGGED.messages:
        assert (full.count(message.content), empty.count(message.content)) == (1, 0)
    for text in (full, empty, tokenizer.render(LOGGED)):
        assert all(part in text for part in ("ann", "Oslo", "Forecast <°C>"))


def test_a_template_that_knows_tools_shows_them_its_own_way(with_template):
    tokenizer = with_template(WITH_TOOLS)
    call = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
    messages = [{"role": message.role, "content": message.content} for message in LOGGED.messages]
    messages[1]["name"], messages[2]["tool_calls"] = "ann", [call]
    expected = byte_tokenizer(WITH_TOOLS).apply_chat_template(messages, TOOLS, add_generation_prompt=True)
    assert tokenizer.prompt_ids([LOGGED]) == [expected["input_ids"]]
    assert tokenizer.answer_text(CALL) == f"Checking.<call>{json.dumps(call['function'])}</call>"


def test_only_what_a_template_lacks_takes_the_plain_form(smol, with_template):
    assert smol.render(LOGGED._replace(messages=LOGGED.messages[1:4])) == (
        f"<|im_start|>system\nTools: {LOGGED.tools}<|im_end|>\n"
        "<|im_start|>user\nann: Is it cold?<|im_end|>\n"
        '<|im_start|>assistant\nChecking.\nTool call: weather({"city": "Oslo"})<|im_end|>\n'
        "<|im_start|>tool\n3 degrees<|im_end|>\n<|im_start|>assistant\n"
    )
    assert smol.answer_text(CALL) == plain_answer(CALL)
    assert with_template(TEMPLATES["alternating"]).render(LOGGED._replace(tools=None)) == (
        '[System: Be brief.\n\nann: Is it cold?][Checking.\nTool call: weather({"city": "Oslo"})]'
        "[Tool result: 3 degrees\n\nSystem: Use Celsius.\n\nThanks.]"
    )


def test_a_role_is_not_passed_off_as_the_assistant(with_template):
    template = "{% for m in messages %}{{ 'Q' if m.role == 'user' else 'A' }}({{ m.content }}){% endfor %}"
    assert with_template(template).render(Conversation((Message("system", "a"),))) == "Q(System: a)"


def test_the_date_is_fixed(with_template):
    tokenizer = with_template("{{ strftime_now('%d %b %Y') }}: {{ messages[0].content }}")
    assert tokenizer.render(Conversation((Message("user", "Hi"),))) == "01 Jan 2025: Hi"


def test_offsets_count_code_points_and_include_spaces():
    gpt2 = ChatTokenizer("openai-community/gpt2")
    assert gpt2.answer_offsets("Yes, 😀 you can") == [0, 3, 4, 5, 6, 10]
    assert gpt2.decode(gpt2.prompt_ids([LOGGED])[0]) == gpt2.render(LOGGED) == transcript(LOGGED)
    assert gpt2.answer_ids("") == gpt2.answer_offsets("") == []


def test_a_folder_without_a_tokenizer_is_named(tmp_path):
    with pytest.raises(BackendError, match=r"has no tokenizer\.json"):
        ChatTokenizer(str(tmp_path))


def test_it_needs_neither_torch_nor_transformers():
    script = "import sys; sys.modules.update(torch=None, transformers=None)\n"
    script += "import apportion.backends.chat_tokenizer"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_turn_ends_with_the_templates_own_token_or_else_a_line_break(smol, with_template):
    assert smol.answer_ids("10" + END_OF_TURN) == [*smol.answer_ids("10"), smol.end_id]
    assert smol.spell("10" + END_OF_TURN) == "10<|im_end|>"
    base = with_template(None)
    assert base.answer_ids("10" + END_OF_TURN) == base.answer_ids("10\n")
    closes_otherwise = with_template("{% for m in messages %}{{ m.content }}<|im_start|>{% endfor %}")
    assert closes_otherwise.spell(END_OF_TURN) == "<|im_start|>"


def test_arguments_with_half_an_emoji_stay_the_text_that_was_logged(with_template):
    tokenizer = with_template(WITH_TOOLS)
    for arguments, shown in ((r'{"a": "\ud83d"}', r"\ud83d"), (r'{"a": "\ud83d\ude00"}', '"😀"')):
        call = CALL._replace(tool_calls=(ToolCall("call_1", "weather", arguments),))
        [ids] = tokenizer.prompt_ids([Conversation((Message("user", "Hi."), call))])
        assert shown in tokenizer.decode(ids)
