"""The local model beside plain transformers: batched generation, shared prompts, valid objects."""

import random
import time

from benchmarks import harness
from benchmarks.extractions import CASES
from onetwo_py import ot
from onetwo_py.backends import LocalBackend
from onetwo_py.builtins import llm

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 16
WORDS = ["river", "market", "winter", "engine", "garden", "letter", "harbour", "signal", "bridge"]
TARGETS = [f" the {word} again" for word in [*WORDS, "valley"]]


def fresh_texts(seed, count, words):
    """Texts that no earlier round has had, so that nothing remembered serves them."""
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(*words))) for _ in range(count)]


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def generation(model, tokenizer):
    def loop(prompts):
        for prompt in prompts:
            inputs = tokenizer(prompt, return_tensors="pt")
            tokens = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)
            yield tokenizer.decode(tokens[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    def ours(prompts):
        options = {"max_tokens": NEW_TOKENS, "temperature": 0}
        return ot.run(ot.parallel(*(llm.generate_text(prompt, **options) for prompt in prompts)))

    ours(["Warm up"]), list(loop(["Warm up"]))
    for count, target in ((32, 3), (1, None)):
        prompts = fresh_texts(count, count, (5, 25))
        texts, seconds = timed(lambda prompts=prompts: ours(prompts))
        expected, theirs = timed(lambda prompts=prompts: list(loop(prompts)))
        what = f"{count} at once, {NEW_TOKENS} new tokens each"
        harness.compare(what, seconds, "a loop over generate", theirs, target=target)
        same = sum(text == other for text, other in zip(texts, expected, strict=True))
        harness.report(f"{what}: equal texts", f"{same} of {count}")


def scoring(model, tokenizer):
    import torch

    @torch.inference_mode()
    def one_pass(prompt, target):
        tokens = tokenizer(prompt + target, return_tensors="pt").input_ids
        size = len(tokenizer.encode(target))
        logits = model(tokens[:, :-1], logits_to_keep=size, use_cache=False).logits
        return logits.log_softmax(-1).gather(2, tokens[:, -size:, None]).sum().item()

    prompt = tokenizer.decode(tokenizer.encode(fresh_texts(0, 1, (500, 500))[0])[:500])
    scores, seconds = timed(lambda: ot.run(llm.score_text(prompt, TARGETS)))
    expected, theirs = timed(lambda: [one_pass(prompt, target) for target in TARGETS])
    harness.compare("10 targets after 500 tokens", seconds, "a pass for each", theirs, target=4)
    gap = max(abs(score - other) for score, other in zip(scores, expected, strict=True))
    harness.report("Largest difference in those scores", f"{gap:.1e}", "under 1e-3", gap < 1e-3)


def extraction():
    LocalBackend(max_tokens=120).register()
    attempts = [llm.generate_object(text, cls, max_attempts=1, seed=0) for text, cls in CASES]
    results = ot.run(ot.parallel(*attempts, return_exceptions=True))
    valid = sum(not isinstance(result, Exception) for result in results)
    what, total = "Extractions valid at the first attempt, default model", len(CASES)
    harness.report(what, f"{valid} of {total}", "all", valid == total)


def main():
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    LocalBackend(MODEL, device="cpu").register()
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    generation(model, tokenizer)
    scoring(model, tokenizer)
    extraction()


if __name__ == "__main__":
    main()
