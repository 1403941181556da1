"""Writes expected.json: what transformers generates from the small random models. It needs torch and transformers.

Run it from the repository's root: python -m tests.generation.make_expected
"""

import json

import torch
import transformers

from tests.generation import cases
from tests.language.make_expected import reference


def generated(name, prompt, settings):
    ids = torch.tensor([prompt])
    model = reference(name)  # a new one, since dynamic scaling remembers the longest sequence
    model.generation_config.eos_token_id = None
    result = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=cases.NEW_TOKENS, **settings)
    return result[0, len(prompt) :].tolist()


def probabilities(settings):
    config = transformers.GenerationConfig(do_sample=True, **settings)
    processors = reference("llama")._get_logits_processor(config, 1)
    return processors(None, torch.from_numpy(cases.LOGITS[None])).softmax(-1)[0].numpy().astype(float).round(5).tolist()


def main():
    expected = {name: [generated(name, prompt, {}) for prompt in cases.PROMPTS] for name in cases.MODELS}
    for name, settings in cases.GENERATION_CONFIGS.items():
        expected[name] = [generated("llama", prompt, settings) for prompt in cases.PROMPTS]
    expected["probabilities"] = list(map(probabilities, cases.SAMPLING))
    lines = [f"{json.dumps(name)}: {json.dumps(rows)}" for name, rows in expected.items()]
    cases.EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
