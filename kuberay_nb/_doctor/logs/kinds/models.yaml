# vLLM and Hugging Face.

tensor-parallel-size:
  says: |
    attention heads ({heads#}) must be divisible by tensor parallel size
    <heads|num_heads|num_kv_heads>* divisible by *<tp|tensor|model>
    AssertionError: {heads#} is not divisible by {size#}
    not aligned with the quantized weight shape
  figures: |
    tensor parallel size ({size#})
  cause: >-
    The model's attention heads or weights< ({heads})> cannot be split evenly over the tensor
    parallel size< of {size}>.
  fix: >-
    Set tensor_parallel_size to a divisor of the number of heads< ({heads:divisors})>, and use
    pipeline or data parallelism for the other devices.
  example: |
    ValueError: Total number of attention heads (40) must be divisible by tensor parallel size (6).

kv-cache-too-small:
  says: |
    is larger than the maximum number of tokens that can be stored in KV cache
    KV cache is needed, which is larger than the available KV cache memory
    No available memory for the cache blocks
  figures: |
    max seq len ({length#})
    stored in KV cache ({fits#})
    estimated maximum model length is {fits#}
  cause: >-
    After the weights, too little device memory is left for vLLM's KV cache< at a context of
    {length} tokens>.
  fix: >-
    Lower max_model_len< to {fits} or less>, raise gpu_memory_utilization, or spread the model over
    more chips or GPUs with a larger tensor_parallel_size; a quantized model leaves more room too.
  example: |
    ValueError: The model's max seq len (131072) is larger than the maximum number of tokens that can be stored in KV cache (28112).

gpu-not-free:
  says: |
    Free memory on device * is less than desired GPU memory utilization
    Error in memory profiling
  cause: Another process holds part of the GPU's memory that vLLM wants.
  fix: End the other process or give each engine its own GPU, or lower gpu_memory_utilization.
  example: |
    ValueError: Free memory on device (5.1/22.0 GiB) on startup is less than desired GPU memory utilization (0.9, 19.8 GiB).

model-length:
  says: |
    max_model_len * is greater than the derived max_model_len
    max_num_batched_tokens * is smaller than max_model_len
  cause: max_model_len is more than the model or the batch limit allows.
  fix: >-
    Lower max_model_len to the limit in the message, or raise max_num_batched_tokens if that is the
    limit.
  example: |
    ValueError: User-specified max_model_len (16384) is greater than the derived max_model_len (max_position_embeddings=8192)

prompt-too-long:
  role: general
  says: |
    maximum context length is {length#} tokens
    is longer than the maximum model length of {length#}
  cause: A prompt and its output are longer than the model's context< of {length} tokens>.
  fix: Truncate the prompt or lower max_tokens, or raise max_model_len.
  example: |
    ValueError: This model's maximum context length is 4096 tokens. However, you requested 5000 tokens

vllm-devices:
  says: |
    Ray does not allocate any <GPUs|GPU|TPUs|TPU> on the driver node
    Current node has no {device} available
    World size * is larger than the number of available GPUs
    Error: The number of required {device} exceeds the total number of available
    Placement group bundle cannot have more than 1
  explains: [placement-group-waits]
  cause: >-
    vLLM does not get the GPUs or TPUs that its parallel sizes need, or its engine runs on a Pod
    that has none.
  fix: >-
    Start the engine on a worker with devices, not on the head, and reduce tensor_parallel_size
    times pipeline_parallel_size to the devices that are free, or add workers that have them.
  example: |
    ValueError: Ray does not allocate any GPUs on the driver node.

vllm-host-ip:
  says: |
    Every node should have a unique IP address
  cause: vLLM and Ray disagree on the Pods' addresses.
  fix: Set VLLM_HOST_IP to each Pod's own IP, from status.podIP, or leave it unset.
  example: |
    RuntimeError: Every node should have a unique IP address. Got 2 nodes

model-unsupported:
  says: |
    Model architectures [{name*}] <are not supported|failed to be inspected>
    model type {name} but Transformers does not recognize this architecture
    Unrecognized <model in|configuration class>
    `rope_scaling` must be a dictionary with
    Tokenizer class {name} does not exist
    data did not match any variant of untagged enum
  cause: The installed vLLM or transformers does not support this model's architecture<, {name}>.
  fix: >-
    Upgrade vllm and transformers to versions that list the model, or choose a supported model. On
    TPUs, fewer are supported.
  example: |
    ValueError: Model architectures ['NewForCausalLM'] are not supported for now.

vllm-feature:
  says: |
    quantization is currently not supported in
    Pipeline parallelism is <only|not> supported
    Unknown quantization method
    Quantization method specified in the model config * does not match
  cause: vLLM does not support that quantization or parallelism for this model and device.
  fix: Turn that option off or use a checkpoint in a supported format, or upgrade vllm.
  example: |
    ValueError: awq quantization is currently not supported in tpu.

gated-model:
  says: |
    GatedRepoError
    <Cannot access|trying to access a> gated repo
    Access to model {model} is restricted
    <401|403> Client Error*huggingface.co
    Invalid <user token|credentials in Authorization header>
    LocalTokenNotFoundError
    is a gated dataset
  figures: |
    Access to model {model} is restricted
  explains: [model-not-found, hub-unreachable]
  cause: >-
    Hugging Face refused a gated or private model<, {model}>: this process has no token with access.
  fix: >-
    Accept the model's licence on the Hub, and set HF_TOKEN from a Secret on every Pod, the workers
    too.
  example: |
    huggingface_hub.errors.GatedRepoError: 401 Client Error.

model-not-found:
  says: |
    RepositoryNotFoundError
    RevisionNotFoundError
    {model} is not a local folder and is not a valid model identifier
    Repo id must <be in the form|use alphanumeric>
    does not appear to have a file named
    Invalid repository ID or local directory specified
    Cannot find any model weights
    DatasetNotFoundError
  cause: The model or data set< {model}> is not on the Hub or at that path.
  fix: >-
    Correct its name or revision. A local path must be mounted on every Pod, and a private
    repository needs HF_TOKEN.
  example: |
    OSError: org/modle is not a local folder and is not a valid model identifier listed on 'https://huggingface.co/models'

hub-unreachable:
  role: general
  says: |
    We couldn't connect to *huggingface.co
    LocalEntryNotFoundError
    OfflineModeIsEnabled
    host='huggingface.co'*<Max retries|timed out>
  cause: The Pod cannot reach the Hugging Face Hub, and the files are not in its cache.
  fix: >-
    Give the nodes a way out (Cloud NAT or a proxy) and unset HF_HUB_OFFLINE, or load the model from
    a bucket or volume.
  example: |
    OSError: We couldn't connect to 'https://huggingface.co' to load this file

remote-code:
  says: |
    <pass the argument|set the option|setting> `trust_remote_code=True`
  cause: The model has code of its own, which is not run unless you allow it.
  fix: Read that code, then pass trust_remote_code=True.
  example: |
    ValueError: The repository contains custom code. Please pass the argument `trust_remote_code=True` to allow custom code to be run.

file-corrupt:
  says: |
    Error while deserializing header
    PytorchStreamReader failed reading
    Parquet magic bytes not found
    Consistency check failed: file should be of size
    invalid load key
    pickle data was truncated
    BadZipFile
    DATA_LOSS:
  cause: A file is truncated, corrupt or of another format, as after a broken download or write.
  fix: >-
    Delete it, from the cache too, and download or write it again; for a checkpoint, use an earlier
    one. Let only one process write each file.
  example: |
    safetensors_rust.SafetensorError: Error while deserializing header: MetadataIncompleteBuffer

vllm-worker-hangs:
  role: symptom
  says: |
    No available shared memory broadcast block found in
    RPC call to * timed out
    Engine iteration timed out
    RayChannelTimeoutError
  cause: vLLM's engine waits for a worker that hangs, has died or is still compiling.
  fix: >-
    Read each worker's log and stack, and check NCCL's settings between Pods. If it is only slow,
    raise VLLM_ENGINE_ITERATION_TIMEOUT_S or RAY_CGRAPH_get_timeout. In Python, cluster.stacks()
    shows the stacks.
  example: |
    TimeoutError: RPC call to sample_tokens timed out.
