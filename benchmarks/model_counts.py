"""Compare parameter counts with the models that Transformers builds on PyTorch's meta device.

    python benchmarks/model_counts.py [CONFIG.json ...]

With no files it takes the default config of each language and image-text model, at a narrower
MLP and a smaller vocabulary, so that neither hides an error in the rest. It needs `torch` and
`transformers`, which the project does not install, and exits with 1 if a count is 1% off.
"""

import copy
import json
import sys
from collections import Counter
from pathlib import Path

import torch
import transformers
from transformers.models.auto import modeling_auto

import kuberay_nb as kn
from kuberay_nb._sizing.models import find_model

CLASSES = {
    **modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    **modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
}


def default(family):
    config = json.loads(transformers.AutoConfig.for_model(family).to_json_string(use_diff=False))
    text = config.get("text_config") or config
    for key in ("intermediate_size", "moe_intermediate_size", "vocab_size"):
        if isinstance(text.get(key), int) and not text.get("hidden_size_per_layer_input"):
            text[key] = text[key] * 3 // 4
    text["pad_token_id"] = 0
    return config


def built(config):
    family = config["model_type"]
    settings = transformers.CONFIG_MAPPING[family].from_dict(copy.deepcopy(config))
    with torch.device("meta"):
        model = getattr(transformers, CLASSES[family])(settings)
    model.tie_weights()
    return sum(parameter.numel() for parameter in model.parameters())


def compare(name):
    try:
        config = default(name) if name in CLASSES else json.loads(Path(name).read_text())
        counted = find_model(config).parameters
        error = counted / built(config) - 1
    except kn.InvalidSpec as refusal:
        return "refused", refusal
    except Exception as failure:
        return "not built", repr(failure)[:80]
    return "within 1%" if abs(error) < 0.01 else "wrong", f"{counted:,} ({error:+.2%})"


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    outcomes = Counter()
    for name in sys.argv[1:] or sorted(CLASSES):
        outcome, detail = compare(name)
        outcomes[outcome] += 1
        print(f"{name}: {outcome}: {detail}", flush=True)
    print(dict(outcomes))
    sys.exit(bool(outcomes["wrong"]))
