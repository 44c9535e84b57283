# Ray's jobs, runtime envs, Train, Tune, Data and Serve.

entrypoint-unscheduled:
  says: |
    supervisor actor failed to start within
    supervisor actor could not be scheduled
  cause: No Pod took the job's entrypoint in time.
  fix: >-
    Lower entrypointNumCpus, entrypointNumGpus or entrypointResources, or for slow nodes raise
    RAY_JOB_START_TIMEOUT_SECONDS on the head.
  example: |
    Job supervisor actor failed to start within 900 seconds.

job-lost:
  says: |
    Ray job not found in RayCluster
    Ray head pod not found
    failed to get job supervisor
  cause: The job is no longer known to Ray.
  fix: >-
    The head was probably lost, and the job with it. Keep the head on an on-demand node with memory
    to spare, and set backoffLimit to try again.
  example: |
    Unexpected error occurred: failed to get job supervisor.

job-id-taken:
  says: |
    Job with submission_id {name} already exists
  cause: The submission ID< {name}> has been used on this cluster.
  fix: Use a new submission ID or jobId, or leave it out; or delete the old job first.
  example: |
    ValueError: Job with submission_id train already exists. Please use a different submission_id.

dashboard-unreachable:
  says: |
    Failed to connect to Ray at address: {address}
    No available agent to submit job
  explains: [connection-refused]
  cause: Ray's job server< at {address}> does not answer.
  fix: >-
    Check that the head is ready and has ray[default], that dashboard-host is 0.0.0.0, and that the
    address has port 8265.
  example: |
    ConnectionError: Failed to connect to Ray at address: http://demo-head-svc:8265.

ray-extra-missing:
  says: |
    Please install virtualenv
    pip install <"|'|-U "|-U '|>ray[{extra}]
    requires the ray[default] installation
  role: general
  explains: [module-missing]
  cause: The image has Ray without an extra that this needs.
  fix: Install Ray with its extras<, ray[{extra}],> in the image, at the cluster's version of Ray.
  example: |
    ModuleNotFoundError: No module named 'fastapi'. You can run `pip install "ray[serve]"` to install all Ray Serve dependencies.

runtime-env-failed:
  role: symptom
  says: |
    RuntimeEnvSetupError
    Failed to <set up|setup|create> runtime <env|environment>
    runtime_env setup failed
  cause: Ray could not set up the runtime env.
  fix: >-
    Correct the runtime env's packages and URIs, and let the Pods reach them; or put the packages in
    the image. runtime_env_setup-*.log in /tmp/ray/session_latest/logs has pip's output.
  example: |
    ray.exceptions.RuntimeEnvSetupError: Failed to set up runtime environment.

runtime-env-timeout:
  says: |
    Failed to install runtime_env within the timeout
    runtime<_| >env * setup_timeout_seconds
  cause: Installing the runtime env timed out.
  fix: >-
    Put large packages in the image, or raise config.setup_timeout_seconds in the runtime env, which
    is 600 by default.
  example: |
    Failed to install runtime_env within the timeout of 600 seconds.

working-dir-too-large:
  says: |
    Package size ({size*}) exceeds the maximum size
    Request Entity Too Large
    Maximum request body size * exceeded
  cause: The working_dir< of {size}> is too large to upload.
  fix: >-
    Leave data, checkpoints and virtual environments out with the runtime env's excludes or
    .gitignore, and read them from a bucket or volume.
  example: |
    RuntimeError: Package size (912.40MiB) exceeds the maximum size of 512.00MiB.

working-dir-unreachable:
  says: |
    for URI * does not exist on the cluster
    Failed to upload <working_dir|package|module> * to the Ray cluster
    is not a valid path
    Failed to download runtime_env file package
    Failed to download package from URI
    Only .zip * supported for remote URIs
    is not a valid URI
    directory {path} must be an existing directory
    Invalid protocol for runtime_env URI
  cause: Ray cannot fetch the runtime env's working_dir or py_modules.
  fix: >-
    Give a folder that exists where you submit from, or the URI of a .zip that the Pods can read (a
    RayJob or RayService needs a URI). An upload that has expired needs submitting again.
  example: |
    OSError: Failed to download runtime_env file package gcs://_ray_pkg_1.zip from the GCS to the Ray worker node.

remote-uri-packages:
  says: |
    You must `pip install {packages*}` *to fetch URIs
    must be preinstalled on all nodes
  cause: Ray needs more packages to download the runtime env from a bucket.
  fix: >-
    Install smart_open and the bucket's client (boto3, google-cloud-storage or azure-storage-blob)
    in the image. The runtime env's pip comes too late for this.
  example: |
    ImportError: You must `pip install smart_open` and `pip install boto3` to fetch URIs in s3 bucket.

train-startup-timeout:
  role: wait
  says: |
    worker group startup timed out after * waiting for {workers#} workers
    WorkerGroupStartupTimeoutError
    Insufficient cluster resources to launch training workers
    Training has not started in the last
    No trial is running and no new trial has been started
    Ignore this message if the cluster is autoscaling. You asked for
  cause: Ray Train or Tune cannot get the resources for all its< {workers}> workers at once.
  fix: >-
    Make ScalingConfig's num_workers and resources_per_worker fit the worker groups, or add workers
    (replicas, maxReplicas). For slow nodes, raise RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S.
  example: |
    The worker group startup timed out after 60.0 seconds waiting for 8 workers.

train-storage-not-shared:
  says: |
    Unable to set up cluster storage
    nodes in the cluster have read/write access to the configured storage path
  cause: Ray Train's storage_path is not shared by all Pods.
  fix: >-
    Set RunConfig(storage_path=...) to a bucket such as gs://..., or to a shared volume that every
    Pod mounts.
  example: |
    RuntimeError: Unable to set up cluster storage with the following settings:

train-report-uneven:
  role: wait
  says: |
    ranks have not joined the collective operation
    has not been called by all * workers
    Some workers returned results while others didn't
  cause: Some of Ray Train's workers did not reach a collective call such as ray.train.report.
  fix: >-
    Call ray.train.report on every worker the same number of times, with checkpoint=None on all but
    one rank, and give each rank as many batches.
  example: |
    The collective operation timed out after 1800.00 seconds. The following ranks have not joined the collective operation: [1]

tune-metric-missing:
  says: |
    Trial returned a result which did not include the specified metric
  cause: A trial did not report the metric that Tune was told to use.
  fix: Report that metric under the same name in every tune.report, or correct TuneConfig's metric.
  example: |
    ValueError: Trial returned a result which did not include the specified metric(s) `loss`

data-starved:
  role: wait
  says: |
    Cluster resources are not enough to run any task from
    job may hang forever unless the cluster scales up
    Timed out while starting actors
  cause: >-
    Ray Data has no free resources for an operator, as when actors or training workers hold every
    CPU.
  fix: >-
    Lower the operators' concurrency or num_cpus, leave CPUs free for reading, or add CPU workers.
  example: |
    WARNING Cluster resources are not enough to run any task from TaskPoolMapOperator[Read]. The job may hang forever unless the cluster scales up.

data-task-hangs:
  role: passing
  says: |
    of operator {operator*} has been running * longer than the average task duration
  cause: A task of Ray Data< in {operator}> has run far longer than the others.
  fix: >-
    Look at that worker's stack. Give its I/O a timeout, or repartition data that is skewed. In
    Python, cluster.stacks() shows the stacks.
  example: |
    A task (task_id=1f) of operator Map(f) (pid=3) has been running or stuck in scheduling for 900s, which is longer than the average task duration

data-batch-form:
  says: |
    `fn` you passed to `map_batches` returned a value of type
    Standalone <Python objects|numpy arrays> are not allowed in Ray
  cause: A function given to Ray Data returned something that is not a batch or a row.
  fix: Return a dict of columns, such as a name to a NumPy array, or a pandas or Arrow table.
  example: |
    ValueError: The `fn` you passed to `map_batches` returned a value of type <class 'list'>.

arrow-schema:
  role: general
  says: |
    ArrowConversionError
    ArrowTypeError
    ArrowInvalid: <Could not convert|Schema at index|cannot mix>
    Unable to merge: Field
    Failed to unify schemas
  cause: A column's values or the blocks' schemas do not have one Arrow type.
  fix: >-
    Cast that column to the same type in every row and file, or pass an explicit schema when
    reading.
  example: |
    pyarrow.lib.ArrowTypeError: Expected bytes, got a 'int' object

arrow-overflow:
  says: |
    offset overflow while concatenating arrays
    ArrowCapacityError
  cause: One Arrow column grew past 2 GB in a block.
  fix: >-
    Use smaller blocks or batches (override_num_blocks, batch_size), or the large_string and
    large_binary types.
  example: |
    pyarrow.lib.ArrowInvalid: offset overflow while concatenating arrays

serve-replica-waits:
  role: wait
  says: |
    Deployment {name} * taken more than * to be scheduled
  figures: |
    required for each replica: {demand*}, <total |>resources available
  cause: >-
    Serve's replicas< of {name}> cannot be scheduled<: each needs {demand}>.
  fix: >-
    Lower ray_actor_options or num_replicas to what the Pods have, or add a worker group that
    declares those resources and raise its maxReplicas.
  example: |
    WARNING Deployment 'Chat' in application 'llm' has 1 replicas that have taken more than 30s to be scheduled.

serve-health-check:
  role: general
  says: |
    Didn't receive health check response for replica
    Health check for * failed
  cause: >-
    A Serve replica failed its health check, as when a request blocks its event loop, and is
    restarted.
  fix: Move blocking work out of async handlers, or raise health_check_timeout_s.
  example: |
    WARNING Didn't receive health check response for replica Replica(id='a') after 30.0s, marking it unhealthy.

serve-backpressure:
  role: wait
  says: |
    Request dropped due to backpressure
    Failed to <route|schedule|assign a replica for> request after
  cause: Serve's replicas cannot keep up with the requests.
  fix: >-
    Raise num_replicas or max_replicas, or max_ongoing_requests and max_queued_requests; have
    clients retry.
  example: |
    Request dropped due to backpressure (num_queued_requests=8, max_queued_requests=8).

serve-import-path:
  says: |
    Expected a built Serve application but got
    must be an `Application` returned by `Deployment.bind()`
  cause: Serve's import_path does not lead to an application.
  fix: Point import_path at module:name, where name is the result of Deployment.bind().
  example: |
    TypeError: Expected a built Serve application but got: <class 'type'>.

serve-route-taken:
  says: |
    Prefix {route} is being used by application
    Found duplicate applications for route prefix
  cause: Two Serve applications have one route prefix<, {route}>.
  fix: Give each application its own route_prefix.
  example: |
    RayServeException: Prefix / is being used by application "a". Failed to deploy application "b".
