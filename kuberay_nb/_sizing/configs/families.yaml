# What a config's model_type implies and its keys do not say. After a change, run
# benchmarks/model_counts.py, which compares each family with the model that Transformers builds.

# Patterns for keys that add no matrix worth counting.
harmless: >-
  ^_ token_id token_index tokenizer _token$ placeholder ^architectures$ ^auto_map$ name_or_path
  version dtype$ quantiz ^compression_config$ rope(?!_head) rotary ^yarn max_position seq_len
  sequence_length max_length ^n_ctx$ alibi ntk logn norm(?!_width) _ln$ eps bias drop init(?!_pos)
  scal(e|ing) multiplier softcap clip_qkv clipped clamp limit bound alpha beta temperature loss aux
  jitter z_coef topk ^top_[kp]$ scor(e|ing) router routing ^n_group$ expert_group capacity sink
  cache flash implementation kernels?$ fused? fp32 fp16 bf16 bfloat checkpointing _tp$ ^[et]p_size$
  _plan$ parallel_(residual|attn) mtp nextn ^output_(attentions|hidden_states|past|logits)$ ^return_
  ^summary_ label ^task_ ^problem_ ^finetuning ^ignore_index$ logits_to_keep beam penalty do_sample
  repeat_ngram ^num_return ^min_length$ suppress ^early_stop ^is_decoder$ ^is_causal$ bidirectional
  ^torchscript$ ^chunk_size_feed unsloth ^transformers _act$ activation_func ^sliding_window_size$
  ^attn_res_block_size$ ^num_hash_layers$ ^hc_ ^mla_use_nope$ ^index_(skip|share) ^indexer_types$
  ^compress_rates$ query_pre_attn ^dim_model_base$ ^is_llama ^index_(block|local) ^output_gate_type$
  ^mlp_type$ ^global_attn_every ^num_ln_ ^moe_gate$ image_tokens$ ^layer_switch$ batch_size$
  neg_eigval

# Patterns for switches that add to a model, and for sizes of its parts. Such keys must be read.
additions: >-
  expert moe mamba ssm hybrid cross_att gating (attn|attention|output).*gate gate.*(attn|attention)
  ^use_(cla|mla)$ ^tie_
parts: >-
  layer head dim size rank width hidden att(n|ention) emb vocab mlp ffn gate glu conv shar(e|ing)
  config block num_ ^n_ ^d_ proj lora linear vis image img audio encoder tower adapter gram

# Families with parts that are not understood, and that no key may reveal.
refused: >-
  chameleon dbrx gemma3n gemma3n_text gemma4_assistant gemma4_unified_assistant jetmoe

# Language models that their keys describe in full.
plain: >-
  aria_text baichuan deepseek deepseek_ref diffllama dots1 flex_olmo granite granitemoe
  granitemoe_swa granitemoeshared hyperclovax internlm internlm2 kimi_k2 llama mimo minimax_m3 olmo
  olmo2 olmo_hybrid olmoe orion qwen2 stablelm step3p7

# The other language models, with the values of keys that a config may leave out. `ignores` lists
# keys that are harmless in that family. These keys are this table's own: gated_mlp,
# learned_positions, all_layers_slide and mlp_width_holds_gate.
language:
  afmoe: {attn_output_gate: true, moe_intermediate_size: 1408, num_dense_layers: 1,
    head_dim: 128, num_shared_experts: 2}
  apertus: {gated_mlp: false}
  apertus1p5_text: {gated_mlp: false}
  arcee: {gated_mlp: false}
  axk1: {moe_intermediate_size: 2048, n_shared_experts: 1}
  axk2: {moe_intermediate_size: 512, n_shared_experts: 1, index_head_dim: 128,
    index_n_heads: 16}
  beam: {attn_output_gate: true, num_key_value_heads: 8, moe_intermediate_size: 2560,
    head_dim: 128}
  bert: {gated_mlp: false, learned_positions: true, ignores: [type_vocab_size],
    max_position_embeddings: 512, tie_word_embeddings: true}
  bert-generation: {gated_mlp: false, learned_positions: true, max_position_embeddings: 512,
    tie_word_embeddings: true}
  biogpt: {gated_mlp: false, learned_positions: true, max_position_embeddings: 1024,
    tie_word_embeddings: true}
  bitnet: {num_key_value_heads: 5}
  bloom: {gated_mlp: false, expansion_ratio: 4, tie_word_embeddings: true}
  camembert: {gated_mlp: false, learned_positions: true, ignores: [type_vocab_size],
    max_position_embeddings: 512, tie_word_embeddings: true}
  chatglm: {ignores: [multi_query_attention]}
  codegen: {gated_mlp: false, expansion_ratio: 4}
  cohere: {tie_word_embeddings: true}
  cohere2: {sliding_window_pattern: 4, tie_word_embeddings: true}
  cohere2_moe: {ignores: [expert_selection_fn, shared_expert_combination_strategy,
      prefix_dense_sliding_window_pattern], head_dim: 128, tie_word_embeddings: true}
  cwm: {num_key_value_heads: 8, head_dim: 128}
  deepseek_v2: {n_shared_experts: 2}
  deepseek_v3: {moe_intermediate_size: 2048, n_shared_experts: 1, first_k_dense_replace: 3}
  deepseek_v32: {moe_intermediate_size: 2048, n_shared_experts: 1, index_head_dim: 128,
    index_n_heads: 64}
  deepseek_v4: {head_dim: 512, n_shared_experts: 1}
  ernie4_5: {num_key_value_heads: 2, tie_word_embeddings: true, head_dim: 128}
  ernie4_5_moe: {num_key_value_heads: 4, tie_word_embeddings: true, moe_intermediate_size: 1536,
    moe_num_shared_experts: 2, moe_layer_start_index: 1}
  exaone: {num_key_value_heads: 8}
  exaone4: {sliding_window_pattern: 4}
  exaone_moe: {moe_intermediate_size: 1024, num_shared_experts: 1}
  falcon: {gated_mlp: false, expansion_ratio: 4, multi_query: true,
    tie_word_embeddings: true}
  flint: {num_key_value_heads: 4, moe_intermediate_size: 512, shared_expert_intermediate_size: 1024,
    head_dim: 128}
  gemma: {head_dim: 256, tie_word_embeddings: true, num_key_value_heads: 16}
  gemma2: {sliding_window_pattern: 2, num_key_value_heads: 4, head_dim: 256,
    tie_word_embeddings: true, sliding_window: 4096}
  gemma3_text: {sliding_window_pattern: 6, vocab_size: 262208, num_attention_heads: 8,
    num_key_value_heads: 4, head_dim: 256, tie_word_embeddings: true,
    sliding_window: 4096}
  gemma4_text: {sliding_window_pattern: 6, global_head_dim: 512, num_key_value_heads: 4,
    head_dim: 256, tie_word_embeddings: true, sliding_window: 512}
  gemma4_unified_text: {global_head_dim: 512, sliding_window_pattern: 6, num_key_value_heads: 4,
    head_dim: 256, tie_word_embeddings: true, sliding_window: 1024}
  glm: {num_key_value_heads: 2, head_dim: 128}
  glm4: {num_key_value_heads: 2, head_dim: 128}
  glm4_moe: {num_key_value_heads: 8, moe_intermediate_size: 1408, n_shared_experts: 1,
    first_k_dense_replace: 1}
  glm4_moe_lite: {moe_intermediate_size: 1536, n_shared_experts: 1}
  glm4v_moe_text: {num_key_value_heads: 8, moe_intermediate_size: 1408, n_shared_experts: 1,
    first_k_dense_replace: 1}
  glm4v_text: {num_key_value_heads: 2}
  glm_moe_dsa: {moe_intermediate_size: 2048, n_shared_experts: 1}
  gpt2: {gated_mlp: false, expansion_ratio: 4, learned_positions: true,
    n_positions: 1024, tie_word_embeddings: true}
  gpt_bigcode: {gated_mlp: false, expansion_ratio: 4, learned_positions: true,
    multi_query: true, n_positions: 1024, tie_word_embeddings: true}
  gpt_neo: {gated_mlp: false, expansion_ratio: 4, learned_positions: true,
    ignores: [attention_layers, attention_types, window_size],
    max_position_embeddings: 2048, tie_word_embeddings: true}
  gpt_neox: {gated_mlp: false}
  gpt_oss: {sliding_window_pattern: 2, head_dim: 64, num_key_value_heads: 8}
  gptj: {gated_mlp: false, expansion_ratio: 4}
  granite_swa: {num_key_value_heads: 4, tie_word_embeddings: true}
  helium: {head_dim: 128}
  hunyuan_v1_dense: {ignores: [attention_head_dim, cla_share_factor, org_vocab_size,
      dense_list]}
  hy_v3: {num_key_value_heads: 8, head_dim: 128, num_shared_experts: 1,
    moe_intermediate_size: 1536}
  hy_v4: {attn_output_gate: true, moe_intermediate_size: 768, n_shared_experts: 1,
    index_head_dim: 128, index_n_heads: 16}
  hy_v4_vl_text: {attn_output_gate: true, moe_intermediate_size: 2048, n_shared_experts: 1}
  inkling2_loop_text: {attn_output_gate: true, ignores: [conv_kernel_size, d_rel,
      rel_extent, number_of_conv_states, n_layers_per_attn_res_block,
      unpadded_vocab_size, loop_gate_rank, loop_layer_index_end,
      loop_layer_index_start, loop_num_passes], num_key_value_heads: 8,
    head_dim: 128}
  inkling2_text: {attn_output_gate: true, ignores: [conv_kernel_size, d_rel,
      rel_extent, number_of_conv_states, n_layers_per_attn_res_block,
      unpadded_vocab_size], head_dim: 128}
  inkling_text: {ignores: [conv_kernel_size, d_rel, rel_extent, number_of_conv_states,
      n_layers_per_attn_res_block, unpadded_vocab_size], head_dim: 128,
    moe_intermediate_size: 3072, n_shared_experts: 2}
  internlm3: {num_key_value_heads: 2, head_dim: 128}
  iquestcoder: {num_key_value_heads: 8, head_dim: 128}
  jais2: {gated_mlp: false}
  kimi_linear: {num_experts_per_token: 8, moe_intermediate_size: 1024}
  kolibri1: {num_key_value_heads: 4, head_dim: 128, shared_expert_intermediate_size: 512}
  laguna: {num_key_value_heads: 8, moe_intermediate_size: 512, shared_expert_intermediate_size: 512,
    head_dim: 128}
  lara_mini: {num_key_value_heads: 4, tie_word_embeddings: true, head_dim: 128,
    shared_expert_intermediate_size: 512}
  llama4_text: {n_shared_experts: 1, num_key_value_heads: 8, head_dim: 128}
  megatron-bert: {gated_mlp: false, learned_positions: true, ignores: [type_vocab_size],
    max_position_embeddings: 512, tie_word_embeddings: true}
  mellum: {num_key_value_heads: 4, moe_intermediate_size: 896, head_dim: 128}
  mimo_v2_flash: {num_key_value_heads: 4, moe_intermediate_size: 2048, head_dim: 192,
    v_head_dim: 128}
  minicpm: {tie_word_embeddings: true}
  minicpm3: {tie_word_embeddings: true}
  minicpm5_moe: {attn_output_gate: true, num_key_value_heads: 2, moe_intermediate_size: 512,
    n_shared_experts: 1, head_dim: 128}
  minimax_m2: {ignores: [attn_type_list, mlp_intermediate_size], num_key_value_heads: 8,
    head_dim: 128}
  minimax_m3_vl_text: {num_key_value_heads: 4, head_dim: 128, shared_intermediate_size: 3072}
  ministral: {all_layers_slide: true}
  ministral3: {all_layers_slide: true, num_key_value_heads: 8, head_dim: 128}
  mistral: {all_layers_slide: true, num_key_value_heads: 8}
  mistral4: {moe_intermediate_size: 2048, n_shared_experts: 1}
  mistral_large4_text: {ignores: [kv_source_layers], moe_intermediate_size: 6144,
    n_shared_experts: 1, index_head_dim: 128, index_n_heads: 32}
  mixtral: {all_layers_slide: true, num_key_value_heads: 8}
  mpt: {gated_mlp: false, expansion_ratio: 4, tie_word_embeddings: true}
  nanochat: {gated_mlp: false}
  nemotron: {gated_mlp: false}
  olmo3: {sliding_window_pattern: 4}
  opt: {gated_mlp: false, expansion_ratio: 4, learned_positions: true,
    max_position_embeddings: 2048, tie_word_embeddings: true}
  param2moe: {num_key_value_heads: 8, tie_word_embeddings: true, moe_intermediate_size: 2048,
    n_shared_experts: 2, first_k_dense_replace: 1, head_dim: 64}
  persimmon: {gated_mlp: false, ignores: [image_size, num_channels, patch_size]}
  phi: {gated_mlp: false}
  phi-msft: {gated_mlp: false, expansion_ratio: 4}
  phi3: {all_layers_slide: true, ignores: [full_attn_mod]}
  phimoe: {all_layers_slide: true, num_key_value_heads: 8}
  qwen: {mlp_width_holds_gate: true}
  qwen2_5_vl_text: {num_key_value_heads: 8}
  qwen2_moe: {moe_intermediate_size: 1408, shared_expert_intermediate_size: 5632}
  qwen2_vl_text: {num_key_value_heads: 8}
  qwen3: {head_dim: 128, num_key_value_heads: 32}
  qwen3_5_moe_text: {attn_output_gate: true, full_attention_interval: 4, num_key_value_heads: 2,
    head_dim: 256, shared_expert_intermediate_size: 512}
  qwen3_5_text: {attn_output_gate: true, full_attention_interval: 4, num_key_value_heads: 4,
    head_dim: 256}
  qwen3_moe: {num_key_value_heads: 4, moe_intermediate_size: 768}
  qwen3_next: {attn_output_gate: true, full_attention_interval: 4, num_key_value_heads: 2,
    head_dim: 256, moe_intermediate_size: 512, shared_expert_intermediate_size: 512}
  qwen3_vl_moe_text: {moe_intermediate_size: 1408}
  qwen3_vl_text: {head_dim: 128}
  roberta: {gated_mlp: false, learned_positions: true, ignores: [type_vocab_size],
    max_position_embeddings: 512, tie_word_embeddings: true}
  roberta-prelayernorm: {gated_mlp: false, learned_positions: true, ignores: [type_vocab_size],
    max_position_embeddings: 512, tie_word_embeddings: true}
  sarvam_mla: {moe_intermediate_size: 2048, n_shared_experts: 1, first_k_dense_replace: 1}
  sarvam_moe: {num_key_value_heads: 4, moe_intermediate_size: 1024, n_shared_experts: 1,
    first_k_dense_replace: 1, head_dim: 64}
  seed_oss: {num_key_value_heads: 8, head_dim: 128}
  smollm3: {num_key_value_heads: 4, tie_word_embeddings: true}
  solar_open: {num_key_value_heads: 8, n_shared_experts: 1, head_dim: 128}
  starcoder2: {gated_mlp: false, all_layers_slide: true, num_key_value_heads: 2,
    tie_word_embeddings: true}
  vaultgemma: {sliding_window_pattern: 2, num_key_value_heads: 4, head_dim: 256,
    tie_word_embeddings: true}
  xlm-roberta: {gated_mlp: false, learned_positions: true, ignores: [type_vocab_size],
    max_position_embeddings: 512, tie_word_embeddings: true}
  xlm-roberta-xl: {gated_mlp: false, learned_positions: true, ignores: [type_vocab_size],
    tie_word_embeddings: true}
  youtu: {tie_word_embeddings: true}
  zaya: {num_key_value_heads: 2, tie_word_embeddings: true, head_dim: 128}

# How a model joins its towers to its language model. The projectors are in towers.py.
# With ties_outside, the outer tie_word_embeddings overrules that of text_config.
multimodal:
  cosmos3_omni: {vision_projector: merger}
  deepseek_vl: {vision_projector: mlp}
  gemma3: {vision_projector: linear, text: gemma3_text}
  gemma4: {vision_projector: linear, audio_projector: linear}
  gemma4_unified: {text: gemma4_unified_text}
  glm46v: {vision_projector: glm}
  glm4v: {vision_projector: glm}
  glm4v_moe: {vision_projector: glm}
  glmga: {vision_projector: glm}
  granite_docling: {vision_projector: shuffle}
  idefics3: {vision_projector: shuffle}
  internvl: {vision_projector: shuffle_mlp}
  internvl_chat: {vision_projector: shuffle_mlp}
  kimi_k25: {vision_projector: merger}
  kimi_k3: {vision_projector: merger}
  kimi_vl: {vision_projector: merger}
  lighton_ocr: {vision_projector: merger_mlp}
  llama4: {vision_projector: llama4}
  llava: {vision_projector: mlp}
  llava_next: {vision_projector: mlp}
  llava_next_video: {vision_projector: mlp}
  llava_onevision: {vision_projector: mlp}
  ministral3: {vision_projector: merger_mlp}
  mistral3: {vision_projector: merger_mlp}
  paligemma: {vision_projector: linear}
  qwen2_5_vl: {vision_projector: merger, text: qwen2_5_vl_text, gated_vision: true}
  qwen2_vl: {vision_projector: merger, text: qwen2_vl_text}
  qwen3_5: {vision_projector: merger, ties_outside: true}
  qwen3_5_moe: {vision_projector: merger, ties_outside: true}
  qwen3_vl: {vision_projector: merger, ties_outside: true}
  qwen3_vl_moe: {vision_projector: merger, ties_outside: true}
  shieldgemma2: {vision_projector: linear}
  smolvlm: {vision_projector: shuffle}
  step3p7: {text: step3p7}

towers:
  clip_vision_model: {hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12,
    image_size: 224, learned_positions: true, patch_size: 32}
  gemma4_audio: {squares_per_layer: 24}
  gemma4_vision: {gated_mlp: true, num_position_embeddings: 20480}
  idefics3_vision: {learned_positions: true}
  intern_vit_6b: {learned_positions: true}
  internvl_vision: {learned_positions: true}
  llama4_vision_model: {gated_mlp: false}
  pixtral: {gated_mlp: true}
  siglip_vision_model: {hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 12,
    image_size: 224, learned_positions: true, patch_size: 16,
    vision_use_head: true}
  smolvlm_vision: {learned_positions: true}
