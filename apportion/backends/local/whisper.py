"""Whisper as a `LanguageModel`: it hears the audio, and reads any text as what was said before."""

from collections.abc import Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
import regex
import torch
import transformers
from torch import Tensor

from apportion.backends.declarations import TransformersModel
from apportion.backends.local.bare_tokenizer import BareTokenizer
from apportion.backends.local.batches import BATCH_TOKENS
from apportion.backends.local.loading import load_pretrained, loading
from apportion.backends.local.model import RunnerModel
from apportion.backends.local.runner import Runner, Working
from apportion.backends.local.seq2seq import Seq2SeqRunner
from apportion.backends.placement import Placement
from apportion.errors import RequestError
from apportion.media.audio import RATE, AudioFile
from apportion.media.files import MediaFile
from apportion.prompts.bare import bare_text
from apportion.prompts.conversation import Conversation, Medium, Text

_SPACED = regex.compile(r"[^\s\p{Han}\p{Hiragana}\p{Katakana}]")


class _Transcripts(BareTokenizer):
    def control(self, name: str) -> int:
        return int(self._tokenizer.convert_tokens_to_ids(name))

    def _tokens(self, answer: str) -> list[tuple[int, int]]:
        """Whisper writes a space before its first word too."""
        if not _SPACED.match(answer):
            return super()._tokens(answer)
        return [(token, max(start - 1, 0)) for token, start in super()._tokens(f" {answer}")]


class Whisper(RunnerModel[_Transcripts]):
    """To the runner, a prompt is its number in the call, and then the decoder's opening."""

    def __init__(self, declaration: TransformersModel) -> None:
        library: Any = transformers
        with loading(declaration):
            tokenizer = _Transcripts(declaration)
            self._model = load_pretrained(declaration, tokenizer.commit, "AutoModelForSpeechSeq2Seq")
            self._extractor = library.AutoFeatureExtractor.from_pretrained(
                declaration.model_id, revision=tokenizer.commit, trust_remote_code=False
            )
        self._languages: WeakKeyDictionary[MediaFile, int] = WeakKeyDictionary()
        super().__init__(declaration, tokenizer, self._model, self._runner_for([]), {"path": "speech"})

    def _runner_for(self, prompts: Sequence[Conversation]) -> Runner:
        return Seq2SeqRunner(
            self._model,
            lambda prompt: prompt[1:],
            lambda batch: {
                "input_features": torch.cat([self._heard(prompts[one[0]].media) for one in batch])
            },
            # A window is more than a batch's worth, and openings differ in length.
            lambda _: BATCH_TOKENS,
        )

    def _tokenize(
        self, prompts: Sequence[Conversation], answer_length: int, placed: Placement | None = None
    ) -> Working[list[list[int]]]:
        ids = []
        for number, prompt in enumerate(prompts):
            ids.append([number, *self._opening(prompt)])
            yield []
        longest, limit = max(map(len, ids)) - 1, self._model.config.max_target_positions
        if longest + answer_length > limit:
            cause = f"The text's {longest} tokens and the transcript's {answer_length} exceed the {limit}"
            raise RequestError(
                "snapshot", f"{cause} that the model reads. Shorten the text beside the audio."
            )
        return ids

    def _opening(self, prompt: Conversation) -> list[int]:
        control = self._tokenizer.control
        written = (
            one._replace(parts=tuple(part for part in one.parts if isinstance(part, Text)))
            for one in prompt.messages
        )
        before = self._tokenizer.answer_ids(bare_text(prompt._replace(messages=tuple(written))).strip())
        multilingual = getattr(self._model.generation_config, "is_multilingual", False)
        return [
            *([control("<|startofprev|>"), *before] if before else []),
            control("<|startoftranscript|>"),
            *([self._language(prompt.media), control("<|transcribe|>")] if multilingual else []),
            control("<|notimestamps|>"),
        ]

    def _language(self, media: Sequence[Medium]) -> int:
        """Of the whole recording. Told from a coalition's scraps, it would swamp what they say."""
        if not media:
            return self._tokenizer.control("<|en|>")
        if (file := media[0].file) not in self._languages:
            self._languages[file] = int(self._model.detect_language(self._heard([Medium(file)])))
        return self._languages[file]

    def _heard(self, media: Sequence[Medium]) -> Tensor:
        """Recordings follow one another, and silence fills the model's window."""
        recordings = [cast(AudioFile, one.file).samples(one.hidden) for one in media]
        samples = np.concatenate(recordings or [np.zeros(RATE, np.float32)])
        features: Tensor = self._extractor(samples, sampling_rate=RATE, return_tensors="pt").input_features
        return features.to(self._model.device, self._model.dtype)
