"""A language model that also sees images, such as SmolVLM, LLaVA, Gemma 3 or Qwen-VL."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import torch
import transformers
from torch import Tensor

from apportion.backends.base import Generation, Guide, Scores, Stream
from apportion.backends.declarations import TransformersModel
from apportion.backends.local.loading import load_greedy, loading
from apportion.backends.local.model import LocalModel
from apportion.backends.local.picture_prompts import PictureTokenizer
from apportion.backends.local.pictures import ROWS, Key, Picture, PictureEmbedding, Pictures, key_of
from apportion.backends.local.plain_runner import PlainRunner
from apportion.backends.local.runner import Runner, Working
from apportion.errors import BackendError
from apportion.games.estimator import Coalitions
from apportion.prompts.conversation import Conversation

T = TypeVar("T")

# Their prompts are scored and saved before more are encoded.
_PICTURES_AT_ONCE = 8


class ImageTextModel(LocalModel):
    def _load(self, declaration: TransformersModel) -> tuple[PictureTokenizer, Any]:
        tokenizer = PictureTokenizer(declaration.model_id, declaration.revision)
        model = load_greedy(declaration, tokenizer.commit, "AutoModelForImageTextToText")
        self._pictures = Pictures(model, partial(_load_processor, declaration, tokenizer.commit, model))
        tokenizer.show(self._pictures, getattr(model.config, "image_token_id", -1))
        self._plain: Runner | None = None
        if declaration.senses.images_like_text:
            model.set_input_embeddings(PictureEmbedding(model.get_input_embeddings(), self._pictures))
        else:
            self._plain = PlainRunner(_WithPictures(model, self._pictures))
        return tokenizer, model

    def score(
        self, prompts: Sequence[Conversation], answers: Sequence[str], reference: Conversation | None = None
    ) -> Stream[Scores]:
        return self._seen(partial(super().score, answers=answers, reference=reference), prompts, reference)

    def generate(
        self, prompts: Sequence[Conversation], max_new_tokens: int, **options: Any
    ) -> Stream[Generation]:
        return self._seen(partial(super().generate, max_new_tokens=max_new_tokens, **options), prompts)

    def guide(self, marked: Conversation, answers: Sequence[str], *others: Any) -> Guide | None:
        of_text = partial(super().guide, marked, answers, *others)
        if not marked.media:
            return of_text()
        if self._plain or not self._fast:
            return None

        def build() -> Working[tuple[Guide, list[Picture]]]:
            held = yield from self._encode([marked])
            longest = max(len(self._tokenizer.answer_ids(answer)) for answer in answers)
            self._check_lengths(len(self._tokenizer.owned_ids(marked)[0]), longest)
            return cast(Guide, of_text()), held

        return _LateGuide(self.token_offsets, build)

    def _runner_for(self, prompts: Sequence[Conversation]) -> Runner:
        return self._plain if self._plain and any(one.media for one in prompts) else self._runner

    def _seen(
        self,
        call: Callable[[Sequence[Conversation]], Stream[T]],
        prompts: Sequence[Conversation],
        reference: Conversation | None = None,
    ) -> Stream[T]:
        for start, end in _runs(prompts):
            held = yield from self._encode([*prompts[start:end], *filter(None, [reference])])
            for chunk in call(prompts[start:end]):
                yield [(start + number, result) for number, result in chunk]
            del held

    def _encode(self, prompts: Sequence[Conversation]) -> Working[list[Picture]]:
        if len(most := max((one.media for one in prompts), key=len, default=[])) > 1:
            # Too many for the context are refused before minutes go into encoding them.
            tokens = 0
            for medium in most:
                self._check_lengths(tokens := tokens + (yield from self._pictures.tokens(medium)), 0)
        pictures = []
        for medium in {key_of(medium): medium for one in prompts for medium in one.media}.values():
            pictures.append((yield from self._pictures.encode(medium)))
        return pictures


class _LateGuide:
    """Encoding takes long, so it waits for a stream, in which the job can be stopped."""

    def __init__(
        self, offsets: Callable[[str], list[int]], build: Callable[[], Working[tuple[Guide, list[Picture]]]]
    ) -> None:
        self._offsets, self._build = offsets, build
        self._built: tuple[Guide, list[Picture]] | None = None

    def token_offsets(self, answer: str) -> list[int]:
        return self._offsets(answer)

    def score(self, coalitions: Coalitions) -> Stream[Scores]:
        self._built = self._built or (yield from self._build())
        yield from self._built[0].score(coalitions)


def _runs(prompts: Sequence[Conversation]) -> Iterator[tuple[int, int]]:
    """Neighbours that hold only a few more pictures than their first does."""
    start, first = 0, {key_of(medium) for one in prompts[:1] for medium in one.media}
    others: set[Key] = set()
    for number, prompt in enumerate(prompts):
        keys = set(map(key_of, prompt.media))
        others |= keys - first
        if len(others) >= _PICTURES_AT_ONCE:
            yield start, number
            start, first, others = number, keys, set()
    yield start, len(prompts)


def _load_processor(declaration: TransformersModel, commit: str | None, model: Any) -> Any:
    if "mm_encoder_outputs" not in inspect.signature(model.forward).parameters:
        cause = f"{declaration.model_id} cannot take an image as tokens of its prompt"
        raise BackendError(f"{cause}; serve it with vLLM, and declare it as an `api` model")
    library: Any = transformers
    with loading(declaration):
        return library.AutoProcessor.from_pretrained(
            declaration.model_id, revision=commit, trust_remote_code=False
        )


class _WithPictures:
    """The model as the plain path calls it. It gets each picture as placeholders and its encoding."""

    def __init__(self, model: Any, pictures: Pictures) -> None:
        self._model, self._pictures, self.device = model, pictures, model.device
        taken = inspect.signature(model.forward).parameters
        self._masks = [name for name in ("token_type_ids", "mm_token_type_ids") if name in taken]

    def __call__(self, tokens: Tensor, **options: Any) -> Any:
        return self._model(**self._inputs(tokens), **options)

    def generate(self, tokens: Tensor, **options: Any) -> Any:
        return self._model.generate(**self._inputs(tokens), **options)

    def _inputs(self, tokens: Tensor) -> dict[str, Any]:
        pictured = tokens >= ROWS
        inputs: dict[str, Any] = dict.fromkeys(self._masks, pictured.long())
        inputs["input_ids"] = tokens.masked_fill(pictured, self._model.config.image_token_id)
        first_ids = tokens[pictured & (tokens % ROWS == 0)].tolist()
        if not (found := list(map(self._pictures.encoding, first_ids))):
            return inputs
        wrap, deeper = found[0].wrap, zip(*(one.deeper for one in found), strict=True)
        library: Any = transformers
        encoded = library.utils.ModelOutput(
            pooler_output=wrap(torch.cat([one.rows for one in found])),
            deepstack_features=[wrap(torch.cat(layer)) for layer in deeper] or None,
        )
        layouts = {name: torch.cat([one.layout[name] for one in found]) for name in found[0].layout}
        return inputs | layouts | {"mm_encoder_outputs": {"image": encoded}}
