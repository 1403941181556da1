"""Reading configs: what is refused, and that no value gives anything but a clear error."""

import copy

import pytest

import secant as sc
from secant.language.config import DecoderConfig
from tests.language.models import CONFIGS


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "olmo2"}, "model_type='olmo2'"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config.*awq"),
        ({"hidden_act": "relu2"}, "hidden_act='relu2'"),
        ({"rope_scaling": {"type": "mrope"}}, "rope_type='mrope'"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "alpha": 9}}, "'linear'.*'alpha'"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"model_type": "qwen3", "layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ({"model_type": "gemma3_text", "use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ({"model_type": "gpt2", "add_cross_attention": True}, "add_cross_attention"),
    ],
)
def test_what_secant_does_not_run_is_refused_by_name(settings, message):
    with pytest.raises(sc.UnsupportedError, match=rf"the/config.json.*{message}"):
        DecoderConfig.from_dict(CONFIGS["llama"] | settings, "the/config.json")


def test_a_setting_that_a_family_does_not_read_changes_nothing():
    stray = {"num_key_value_heads": 2, "intermediate_size": 5, "sliding_window": 2, "final_logit_softcapping": 3}
    assert DecoderConfig.from_dict(CONFIGS["gpt2"] | stray) == DecoderConfig.from_dict(CONFIGS["gpt2"])


@pytest.mark.parametrize(("name", "length"), [("llama", 64), ("llama-dynamic", 30), ("llama-yarn", 64), ("gpt2", 24)])
def test_the_context_is_as_long_as_the_scaling_makes_it(name, length):
    assert DecoderConfig.from_dict(CONFIGS[name]).context_length == length


@pytest.mark.parametrize("name", CONFIGS)
def test_any_value_of_any_setting_gives_a_config_or_a_clear_error(name):
    config = copy.deepcopy(CONFIGS[name])
    sections = [config, *(value for value in config.values() if isinstance(value, dict))]
    for section, key, usual in [(each, *item) for each in sections for item in each.items()]:
        for value in (None, 0, 1, -1, 2**31 - 1, 10**400, 1e-25, 1e29, float("nan"), True, "x", [], [[]], {}, {"a": 1}):
            section[key] = value
            try:
                assert DecoderConfig.from_dict(config, "config.json").layers
            except sc.SecantError as error:
                assert "config.json" in str(error)
        section[key] = usual
