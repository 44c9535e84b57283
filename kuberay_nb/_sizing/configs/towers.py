"""The parameters of a config's vision and audio encoders, with their projectors."""

from __future__ import annotations

from kuberay_nb._sizing.configs.fields import Fields, families

TOWERS = ("vision_config", "audio_config")
_WIDTH = ("embed_dim", "hidden_size", "vt_hidden_size", "d_model", "width")
_DEPTH = ("depth", "num_hidden_layers", "vt_num_hidden_layers", "encoder_layers", "layers")
_MLP = ("intermediate_size", "vt_intermediate_size", "encoder_ffn_dim")


def read_tower(outer: Fields, key: str, text_width: int) -> tuple[int, int]:
    """A tower's parameters, and by how many that may be wrong.

    A tower of a kind that has not been checked is taken for a plain encoder, and may be wrong by
    its whole size. That is good enough only beside a far larger language model.
    """
    tower = outer.part(key, table=families()["towers"])
    if tower is None:
        return 0, 0
    projector = outer.get(key.replace("config", "projector"))
    if tower.family == "gemma4_unified_audio":  # these two only project, and have no encoder
        return tower.need("audio_embed_dim") * text_width, 0
    if tower.family == "gemma4_unified_vision":
        pixels = 3 * (tower.need("patch_size") * tower.need("pooling_kernel_size")) ** 2
        inputs = pixels + 2 * tower.need("mm_posemb_size")
        return tower.need("mm_embed_dim") * (inputs + text_width), 0
    if not (tower.number(*_WIDTH) and tower.number(*_DEPTH)):
        outer.refuse(key, "describes an encoder that is not understood")
    width = tower.need(*_WIDTH)
    encoder = _encoder(tower, width, outer.flag("gated_vision") or tower.flag("gated_mlp"))
    if projector is None or not (tower.known or projector in ("merger", "glm")):
        return encoder + text_width * (width + text_width), encoder + 4 * text_width**2
    merged = width * (tower.number("spatial_merge_size") or 2) ** 2
    taps = 1 + len(tower.numbers("deepstack_visual_indexes") or ())
    features = outer.get("vision_feature_layer")
    stacked = width * (len(features) if isinstance(features, list) else 1)
    mlp = tower.number(*_MLP) or 0
    if projector == "glm":  # its layers' MLP is as wide as the text; the stated one follows them
        encoder += tower.need(*_DEPTH) * width * (3 * text_width - 2 * mlp)
    projectors = {
        "linear": width * text_width,
        "mlp": (stacked + text_width) * text_width,
        "shuffle": width * (outer.number("scale_factor") or 2) ** 2 * text_width,
        "shuffle_mlp": (merged + text_width) * text_width,
        "merger": taps * merged * (merged + (tower.number("out_hidden_size") or text_width)),
        "merger_mlp": merged * width + (stacked + text_width) * text_width,
        "glm": (merged + text_width + 3 * mlp) * text_width,
        "llama4": 4096 * (mlp + 4096 + text_width),
    }
    if str(projector) not in projectors:
        outer.refuse(key.replace("config", "projector"))
    return encoder + projectors[projector], 0


def _encoder(tower: Fields, width: int, gated: bool | None) -> int:
    attention = 4 * width * (tower.number("qkv_hidden_size") or width)
    mlp = (3 if gated else 2) * width * (tower.number(*_MLP) or 4 * width)
    layer = (tower.number("squares_per_layer") or 0) * width**2 or attention + mlp
    patch, image = (_side(tower, key) for key in ("patch_size", "image_size"))
    inputs = 3 * patch**2 * (tower.number("temporal_patch_size") or 1)
    patches = (image // patch) ** 2 if patch and tower.flag("learned_positions") else 0
    positions = tower.number("num_position_embeddings") or patches
    head = tower.flag("vision_use_head") or 0
    return (tower.need(*_DEPTH) + head) * layer + width * (inputs + positions)


def _side(tower: Fields, key: str) -> int:
    if isinstance(tower.get(key), list | tuple):
        return max(tower.numbers(key) or [0])
    return tower.number(key) or 0
