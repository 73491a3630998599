"""What llama-server's source does with the calls that scoring makes, on a vocabulary of bytes."""

import re

import numpy as np
from scipy.special import log_softmax

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
BEGIN, START, END, USER_DEFINED = range(256, 260)
PIECES = [
    *(bytes([byte]) for byte in range(256)),
    b"<s>",
    b"<|im_start|>",
    b"<|im_end|>",
    b"<tool_call>",
    b'<|"|>',
]


def next_logits(tokens):
    return 5 * np.random.default_rng(tokens).standard_normal(len(PIECES))


def true_logprobs(prompt, answer):
    return [log_softmax(next_logits(prompt + answer[:at]))[token] for at, token in enumerate(answer)]


class LlamaServer:
    def __init__(self, sentencepiece=False, speculates=False, context=4096):
        """With `sentencepiece` it starts a prompt with a token and each text with a space, and control tokens
        swallow the whitespace after them."""
        self.sentencepiece, self.speculates, self.context = sentencepiece, speculates, context
        self.model_path = "/home/someone/small.gguf"

    def __call__(self, body):
        if "content" in body:
            return {"tokens": [self._described(token) for token in self._tokenize(body)]}
        if "prompt" in body:
            return self._complete(body)
        return {
            "data": [{"id": "small.gguf", "meta": {"n_vocab": len(PIECES)}}],
            "default_generation_settings": {"n_ctx": self.context},
            "total_slots": 2,
            "model_path": self.model_path,
            "chat_template": CHATML,
            "bos_token": "<s>",
            "eos_token": "<|im_end|>",
        }

    def _described(self, token):
        return {"id": token, "piece": list(PIECES[token]) if 127 < token < 256 else PIECES[token].decode()}

    def _tokenize(self, body):
        read = PIECES[BEGIN if body["parse_special"] else USER_DEFINED :]
        special = re.compile(b"(%s)%s" % (b"|".join(map(re.escape, read)), rb"\s*" * self.sentencepiece))
        tokens = [BEGIN] * (body["add_special"] and self.sentencepiece)
        for item in body["content"]:
            for part in [item] if isinstance(item, int) else filter(None, special.split(item.encode())):
                if isinstance(part, int) or part in read:
                    tokens.append(part if isinstance(part, int) else PIECES.index(part))
                else:
                    tokens += b" " * self.sentencepiece + part
        return tokens

    def _complete(self, body):
        prompt, entries = body["prompt"], []
        forced = [int(token) for token in re.findall(r"<\[(\d+)\]>", body.get("grammar", ""))]
        if any(token == END or token == 0 or 127 < token < 256 for token in forced):
            return 400, {"error": "the real server aborts here"}
        steps = min(body["n_predict"], self.context - len(prompt) - 1)
        for step in range(steps):
            logits = next_logits(prompt + forced[:step])
            if forced:
                logprobs = log_softmax(logits)
                top = [{"id": int(one), "logprob": logprobs[one]} for one in np.argsort(-logits)]
                own = {"logprob": logprobs[forced[step]], "top_logprobs": top[: body["n_probs"]]}
                drafted = {"logprob": 0.0, "top_logprobs": []}
                entries.append({"id": forced[step], **(drafted if step and self.speculates else own)})
            else:
                for token, bias in body["logit_bias"]:
                    logits[token] += bias
                kept = np.argsort(-logits)[: body["top_k"]].tolist()
                chances = np.exp(log_softmax(logits[kept].astype(np.float32))).tolist()
                top = [{"id": one, "prob": chance} for one, chance in zip(kept, chances, strict=True)]
                entries.append({"id": kept[0], "top_probs": top})
        return {
            "completion_probabilities": entries,
            "tokens_evaluated": len(prompt),
            "truncated": steps < body["n_predict"],
            "timings": {"cache_n": 3, "predicted_n": steps},
        }
