"""Encoder-decoders against transformers' own forward pass, and a real one with no settings."""

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from apportion import Catalog, RequestError, explain
from apportion.backends.base import END_OF_TURN, Continuation
from apportion.backends.declarations import TransformersModel
from apportion.backends.loading import load
from apportion.prompts.conversation import Conversation, Message

WORDS = ["<pad>", "</s>", "<unk>", "<s>", *(f"▁{letter}" for letter in "abcdefgh"), "▁"]
BART = {"d_model": 16, "max_position_embeddings": 64, "bos_token_id": 3, "decoder_start_token_id": 1}
BART |= {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 16))
}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
KINDS = {"t5": (T5, "$A </s>", [0]), "bart": (BART, "<s> $A </s>", [1, 3])}
# Of lengths that are close enough to share a padded batch.
TEXTS = ["", "a", "b c d", *(" ".join(("abcdefgh" * 6)[n : 40 + 2 * n]) for n in range(3)), "b c d"]


@pytest.fixture(scope="module", params=KINDS)
def tiny(request, tmp_path_factory):
    """The declaration, transformers' model and tokenizer, and the decoder's opening."""
    (options, template, opening), folder = KINDS[request.param], tmp_path_factory.mktemp(request.param)
    core = Tokenizer(models.Unigram([(word, -1.0) for word in WORDS], 2))
    core.pre_tokenizer = pre_tokenizers.Metaspace()
    core.post_processor = processors.TemplateProcessing(template, special_tokens=[("</s>", 1), ("<s>", 3)])
    names = dict(zip(("pad_token", "eos_token", "unk_token", "bos_token"), WORDS, strict=False))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, **names)
    config = transformers.AutoConfig.for_model(
        request.param,
        vocab_size=len(WORDS),
        pad_token_id=0,
        eos_token_id=1,
        forced_eos_token_id=None,
        **options,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.5 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return TransformersModel(model_id=str(folder)), model, tokenizer, opening


def prompts(texts):
    return [Conversation((Message("user", text),)) for text in texts]


def collected(stream):
    return [result for _, result in sorted(one for chunk in stream for one in chunk)]


def expected_logprobs(tiny, text, answer):
    _, model, tokenizer, opening = tiny
    written = torch.tensor([opening + answer[:-1]])
    logits = model(torch.tensor([tokenizer.encode(text)]), decoder_input_ids=written).logits
    return logits[0, len(opening) - 1 :].log_softmax(-1)[range(len(answer)), answer].tolist()


def test_scores_equal_one_forward_pass_a_prompt_and_answer(tiny):
    answers = {
        "a b c": [4, 5, 6],
        "a b d": [4, 5, 7],
        "h" + END_OF_TURN: [11, 1],
        Continuation("g\n"): [10, 1],
    }
    scores = collected(load(tiny[0]).score(prompts(TEXTS), list(answers), prompts(["a"])[0]))
    for text, found in zip(TEXTS, scores, strict=True):
        for ids, logprobs in zip(answers.values(), found.logprobs, strict=True):
            assert logprobs == pytest.approx(expected_logprobs(tiny, text, ids), abs=1e-4)
        assert (max(found.divergences) < 1e-5) == (text == "a")


def test_answers_are_those_of_generate(tiny):
    declaration, model, tokenizer, opening = tiny
    for text, found in zip(TEXTS, collected(load(declaration).generate(prompts(TEXTS), 6)), strict=True):
        ids, start = torch.tensor([tokenizer.encode(text)]), torch.tensor([opening])
        written = model.generate(ids, decoder_input_ids=start, max_new_tokens=6)[0]
        assert found.text == tokenizer.decode(written, skip_special_tokens=True).strip()


def test_the_encoder_reads_the_texts_alone_and_no_control_token_of_theirs(tiny):
    log = {"system": "a", "documents": ["b c", "d"], "input": "e </s> f", "output": "g h"}
    result = explain(log, Catalog(models=[tiny[0]]))
    read = tiny[2].encode("a\nb c\nd\ne </s> f", split_special_tokens=True)
    as_text = [2 if token == 1 else token for token in read[:-1]] + [1]
    logits = tiny[1](torch.tensor([as_text]), decoder_input_ids=torch.tensor([[*tiny[3], 10]])).logits
    expected = logits[0, -2:].log_softmax(-1)[[0, 1], [10, 11]].mean().item()
    assert result.grand_value == pytest.approx(expected, abs=1e-4)
    assert [one.text for one in result.citations] == ["g h"]


def test_a_prompt_past_the_models_length_is_refused(tiny):
    with pytest.raises(RequestError, match=r"prompt's 500\d tokens exceed the (64|4096) "):
        collected(load(tiny[0]).score(prompts([" ".join("a" * 5000)]), ["a"]))


def test_flan_t5_cites_the_sentence_that_holds_the_answer():
    documents = [
        "The Harlow museum opens at ten. Tickets cost nine pounds.",
        "Its curator is Nina Voss. The cafe is on the top floor.",
    ]
    log = {"documents": documents, "input": "Who is the curator of the museum?"}
    result = explain(log, Catalog(models=[TransformersModel(model_id="google/flan-t5-small")]))
    assert (result.answer, result.citations[0].support) == ("Nina Voss", "prompt")
    assert result.labels[result.citations[0].sources[0]].text == "Its curator is Nina Voss."
