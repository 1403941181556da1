"""Check language models against transformers and PEFT, in both directions.

    python -m benchmarks.agree_with_transformers            a small random model of each family
    python -m benchmarks.agree_with_transformers REPO...    published models, such as distilbert/distilgpt2

Each library opens the folder and the adapter that the other has saved, and their logits are compared.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import peft
import torch
import transformers

import secant as sc
from tests.language import models
from tests.language.make_expected import reference

TOLERANCE = 2e-4
TEXT = "The ferry leaves at a quarter past six, and reaches the island before the lighthouse keeper has had her tea."


def opened(path: str | Path) -> torch.nn.Module:
    return transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32, attn_implementation="eager")


def differences(source: str, ids: np.ndarray, folder: Path) -> dict[str, float]:
    def between(ours: sc.nn.Module, theirs: torch.nn.Module) -> float:
        with torch.no_grad():
            wanted = theirs.eval()(input_ids=torch.tensor(ids)).logits.numpy()
        return float(np.abs(np.asarray(ours(ids)["logits"]) - wanted).max())

    lm = sc.load(source if Path(source).is_dir() else f"hf://{source}")
    found = {"loaded": between(lm, opened(source))}
    sc.nn.lora(sc.nn.lora(lm, rank=4), "*embed_tokens" if lm.config.model_type != "gpt2" else "*wte", rank=2, alpha=1)
    for name, weight in lm.parameters().items():
        weight[...] = 0.1 * models.random_weight(name, weight.shape)
    sc.save(lm, folder / "merged")
    sc.save(lm, folder / "ours", adapters_only=True)
    merged = transformers.AutoModelForCausalLM.from_pretrained(folder / "merged", attn_implementation="eager")
    found["merged"] = between(lm, merged)
    found["our adapter"] = between(lm, peft.PeftModel.from_pretrained(opened(source), folder / "ours"))
    targets = ["q_proj", "qkv_proj", "o_proj", "c_attn", "lm_head"]
    settings = peft.LoraConfig(r=4, target_modules=targets, use_rslora=True, alpha_pattern={"o_proj": 3, "c_attn": 3})
    theirs = peft.get_peft_model(opened(source), settings)
    for name, weight in theirs.named_parameters():
        if weight.requires_grad:
            weight.data = torch.tensor(0.1 * models.random_weight(name, tuple(weight.shape)))
    theirs.save_pretrained(folder / "theirs")
    return found | {"their adapter": between(sc.load(folder / "theirs"), theirs)}


def multimodal() -> torch.nn.Module:
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {key: value for key, value in models.CONFIGS["gemma3"].items() if key != "model_type"}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision | {"image_size": 32}, mm_tokens_per_image=4
    )
    return transformers.Gemma3ForConditionalGeneration(config)


def main() -> None:
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    worst = 0.0
    for name in sys.argv[1:] or [*models.CONFIGS, "multimodal"]:
        with tempfile.TemporaryDirectory() as folder:
            if "/" in name:
                source, ids = name, np.array([transformers.AutoTokenizer.from_pretrained(name).encode(TEXT)])
            else:
                source, ids = f"{folder}/source", models.IDS
                (multimodal() if name == "multimodal" else reference(name)).save_pretrained(
                    source, max_shard_size="20KB"
                )
            found = differences(source, ids, Path(folder))
        print(f"{name:24}", *(f"{what} {difference:.1e}" for what, difference in found.items()), sep="  ", flush=True)
        worst = np.max([worst, *found.values()])
    sys.exit(not worst <= TOLERANCE)


if __name__ == "__main__":
    main()
