"""T5, BART and their kin as a `LanguageModel`: the encoder reads the prompt, and the decoder the answer."""

from functools import partial

from apportion.backends.declarations import TransformersModel
from apportion.backends.local.bare_tokenizer import BareTokenizer
from apportion.backends.local.batches import token_inputs
from apportion.backends.local.linear import OneDnnLinear, multiply_with
from apportion.backends.local.loading import context_length, load_pretrained, loading
from apportion.backends.local.model import RunnerModel
from apportion.backends.local.seq2seq import Seq2SeqRunner
from apportion.backends.local.tuning import tuning_for
from apportion.errors import RequestError


class EncoderDecoder(RunnerModel[BareTokenizer]):
    def __init__(self, declaration: TransformersModel) -> None:
        with loading(declaration):
            tokenizer = BareTokenizer(declaration)
            model = load_pretrained(declaration, tokenizer.commit, "AutoModelForSeq2SeqLM")
        onednn = tuning_for(model.device, model.dtype, model.get_input_embeddings().weight.shape[1]).onednn
        if onednn:
            multiply_with(model, OneDnnLinear)
        settings = model.generation_config
        # A translation model's forced token names the language that it writes.
        forced = settings.forced_bos_token_id
        start = (
            settings.bos_token_id
            if settings.decoder_start_token_id is None
            else settings.decoder_start_token_id
        )
        opening = [start, *(tokenizer.answer_opening() if forced is None else [forced])]
        inputs = partial(token_inputs, pad_id=tokenizer.pad_id or 0, device=model.device)
        runner = Seq2SeqRunner(model, lambda _: opening, inputs)
        super().__init__(declaration, tokenizer, model, runner, {"path": "encoder_decoder", "onednn": onednn})
        self._longest_prompt = tokenizer.longest(context_length(model))
        self._longest_answer = self._longest_prompt - len(opening) + 1

    def _check_lengths(self, prompt: int, answer: int) -> None:
        for part, length, limit in (
            ("prompt", prompt, self._longest_prompt),
            ("answer", answer, self._longest_answer),
        ):
            if length > limit:
                cause = f"The {part}'s {length} tokens exceed the {limit} that the model reads"
                raise RequestError("snapshot", f"{cause}. Shorten it, or pick a model with a longer context.")
