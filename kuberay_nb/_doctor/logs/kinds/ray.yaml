# Ray Core: memory, objects, nodes, actors and scheduling.

memory-monitor-kill:
  says: |
    killed due to the node running low on memory
    RayOutOfMemoryError: More than
    ray.exceptions.OutOfMemoryError
    Set max_<retries|restarts> * to enable retry when the task crashes due to OOM
    Set max_retries to enable retry when the task crashes due to OOM
  figures: |
    was {used#} / {total#}
    is used ({used#} / {total#})
  explains: [memory-pressure]
  cause: >-
    Ray's memory monitor killed a worker, because its Pod was running out of memory< ({used} of
    {total} in use)>.
  fix: >-
    Raise the group's memory limit< above {total}>, or run fewer tasks at once on each Pod by giving
    each a larger num_cpus or memory=. If use grows with time, look for a leak.
  example: |
    ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.
    Memory on the node (IP: 10.0.1.9, ID: 33) where the task was running was 30.52GB / 32.00GB (0.95)

memory-pressure:
  role: wait
  says: |
    {count#} Workers (tasks / actors) killed due to memory pressure
    Refer to the documentation on how to address the out of memory issue
    To adjust the kill threshold, set the environment variable
  cause: >-
    Ray's memory monitor keeps killing workers< ({count} at a time)>, because their Pod is out of
    memory (OOM).
  fix: >-
    Run fewer tasks at once on each Pod, by giving each a larger num_cpus or memory=, or raise the
    group's memory limit.
  example: |
    (raylet) node_manager.cc:3064: 12 Workers (tasks / actors) killed due to memory pressure (OOM), 0 Workers crashed

worker-killed:
  role: general
  says: |
    Worker unexpectedly exits with a connection error
    process <is|was> killed by <SIGKILL|the OOM killer>
  cause: >-
    A worker process was killed from outside, most often by the kernel's OOM killer at the Pod's
    memory limit.
  fix: >-
    Raise the Pod's memory limit, or run fewer tasks at once by declaring what each uses with
    memory= or num_cpus. A job's driver runs on the head by default. If the Pod shows no OOMKilled,
    look for a native crash in that worker's log.
  example: |
    (raylet) A worker died. Worker exit type: SYSTEM_ERROR Worker exit detail: Worker unexpectedly exits with a connection error code 2. End of file.

worker-crashed:
  role: symptom
  says: |
    WorkerCrashedError
    A worker died or was killed while executing
    worker may have exceeded K8s pod memory limits
    The actor is dead because its worker process has died
  cause: >-
    A worker process died with no Python error, as when the kernel kills it for lack of memory (OOM)
    or native code crashes.
  fix: >-
    Raise the Pod's memory limit or run fewer tasks at once. If the Pod shows no OOMKilled, read
    that worker's .err file in /tmp/ray/session_latest/logs.
  example: |
    ray.exceptions.WorkerCrashedError: The worker died unexpectedly while executing this task.

worker-exited:
  role: general
  says: |
    Worker exits with an exit code {code#}
  cause: >-
    Code in a worker ended its process< with exit code {code}>, through sys.exit or a library's own
    exit.
  fix: >-
    Raise an exception in place of sys.exit() in tasks and actors. argparse and absl exit too when
    they parse a worker's arguments, so parse them in the driver.
  example: |
    Worker exit type: SYSTEM_ERROR Worker exit detail: Worker exits with an exit code 2.

object-store-full:
  says: |
    <Plasma store|object store> is out of memory
    Not enough memory to create the object
    PlasmaStoreFull
    ObjectStoreFullError
    in object store because it is full
    local object store is full of objects
  figures: |
    Object size is {size#} bytes
  cause: Ray's object store is full<, with no room for an object of {size:bytes}>.
  fix: >-
    Raise object-store-memory, and the Pod's memory limit with it<, to well over {size:bytes}>. Or
    split the data into smaller objects, and drop references that are no longer needed.
  example: |
    ray.exceptions.ObjectStoreFullError: Failed to put object 07a1 in object store because it is full. Object size is 25892330588 bytes.

spill-disk-full:
  says: |
    OutOfDiskError
    Local disk is full
    _spill_objects*No space left on device
    <spill|spilling> * No space left on device
  explains: [disk-nearly-full, disk-full, spill-failed]
  cause: The disk that Ray spills objects to is full.
  fix: >-
    Spill to a larger volume, or spill less with a larger object store or fewer objects in flight.
    In Python, kn.SpillVolume(size) is such a volume.
  example: |
    ray.exceptions.OutOfDiskError: Local disk is full

disk-nearly-full:
  role: passing
  says: |
    {path} is over {percent#}% full
  figures: |
    capacity: {capacity#}
  cause: >-
    The disk that Ray spills to is nearly full<, at over {percent}%>< of {capacity:bytes}>, so
    objects that need to spill cannot be made.
  fix: >-
    Mount a larger volume for spilling, or free disk space< under {path}>. In Python,
    kn.SpillVolume(size) is such a volume.
  example: |
    (raylet) file_system_monitor.cc:111: /tmp/ray/session_1 is over 95% full, available space: 4613734400; capacity: 101203873792.

spill-failed:
  role: general
  says: |
    unexpected internal error occurred while the IO worker was <spilling|restoring|deleting>
    Failed to send <object spilling|restore spilled object> request
  cause: Ray could not write or read its spilled objects.
  fix: >-
    Make sure that the spill directory exists, is writable and has free space; mount a larger volume
    there. In Python, kn.SpillVolume(size) is such a volume.
  example: |
    An unexpected internal error occurred while the IO worker was spilling objects: [Errno 5]

store-too-large:
  says: |
    configured object store size * exceeds /dev/shm size
    requested object store memory size is greater than the total available memory
    amount of memory on this node available for tasks and actors * is less than
    Attempting to cap object store memory usage at
  cause: The object store's size does not suit the Pod's memory or its /dev/shm.
  fix: >-
    Set object-store-memory, in bytes, to about 30% of the Pod's memory limit, or raise the memory
    limit and the size of /dev/shm.
  example: |
    ValueError: The configured object store size (20.0 GB) exceeds /dev/shm size (8.0 GB).

store-on-disk:
  doubtful: true
  role: passing
  says: |
    object store is using {path} instead of /dev/shm
  cause: /dev/shm is too small for the object store, so it is on disk, which is slow.
  fix: >-
    Mount a larger /dev/shm: an emptyDir with medium Memory, at least the size of
    object-store-memory.
  example: |
    WARNING: The object store is using /tmp instead of /dev/shm because /dev/shm has only 67108864 bytes available.

owner-died:
  role: general
  says: |
    OwnerDiedError
    object's owner has exited
    actor is dead because its owner has died
  cause: The process that owned an object or actor has exited, and what it owned went with it.
  fix: >-
    Create it in the driver or a long-lived actor, and keep that owner alive. From a task, return
    the value itself rather than a ray.put reference; give an actor lifetime="detached" to outlive
    its creator.
  example: |
    ray.exceptions.OwnerDiedError: Failed to retrieve object faa3.

object-lost:
  role: general
  says: |
    ObjectLostError
    have been lost due to node failure
    object cannot be reconstructed because
    ObjectReconstructionFailedError
    ObjectReconstructionFailedMaxAttemptsExceededError
    ObjectReconstructionFailedLineageEvictedError
  cause: An object was lost with the node that held it, and Ray could not make it again.
  fix: >-
    Let Ray rebuild it: return it from a task with max_retries above 0, as ray.put and actors'
    results are not rebuilt by default. Checkpoint to a bucket, or use on-demand nodes, and see why
    that Pod went away.
  example: |
    ray.exceptions.ObjectLostError: Failed to retrieve object 1f.

object-fetch-timeout:
  role: general
  says: |
    ObjectFetchTimedOutError
    Fetch for object * timed out
  cause: An object could not be fetched in time from the node that holds it.
  fix: >-
    Check that Pods reach each other's object manager port, and that none is overloaded or lost. For
    slow restores from disk, raise RAY_fetch_fail_timeout_milliseconds.
  example: |
    ray.exceptions.ObjectFetchTimedOutError: Failed to retrieve object 1f.

object-freed:
  says: |
    ReferenceCountingAssertionError
    ObjectFreedError
    trying to access a Ray object whose owner is unknown
  cause: An ObjectRef was used after Ray had freed its object, or outside the session that made it.
  fix: >-
    Pass ObjectRefs as arguments and keep a reference alive while they are used. Do not pickle them,
    or keep them across ray.init calls.
  example: |
    ray.exceptions.ReferenceCountingAssertionError: Failed to retrieve object 1f.

node-preempted:
  says: |
    node was preempted
    <node|instance|VM|TPU|Pod> <has been|is being|was|got> preempted
    interrupted by node preemption
    DRAIN_NODE_REASON_PREEMPTION
    Received preemption notice
    terminated in response to imminent node shutdown
  explains: [node-died, sigterm, owner-died, object-lost, peer-died, rank-lost, worker-killed]
  cause: A node was preempted, as Spot nodes are, and the work on it was lost.
  fix: >-
    Save checkpoints and resume from them, with retries (max_restarts and max_task_retries for
    actors, FailureConfig(max_failures) in Ray Train, backoffLimit for a RayJob). Or use on-demand
    or reserved nodes.
  example: |
    the actor's node was preempted: instance is being reclaimed

node-died:
  says: |
    has been marked dead because
    <actor is dead|actor died> because its node has died
    NodeDiedError
    node it was running on <crashed|is dead|was dead|died>
    failed due to the node dying
    LocalRayletDiedError
    node was terminated <expectedly|unexpectedly>
    health check failed due to missing too many heartbeats
    node has mistakenly been marked as dead
  explains: [owner-died, object-lost, worker-killed, sigterm]
  cause: >-
    A Ray node died or stopped answering heartbeats: its Pod was preempted, evicted, deleted or
    OOM-killed.
  fix: >-
    See why with that Pod's events. Save checkpoints and allow retries (max_retries, max_restarts,
    max_failures); use on-demand nodes if it was preempted, or raise its memory limit if it was
    OOM-killed.
  example: |
    The node with node id: 4f and address: 10.0.1.4 has been marked dead because the detector has missed too many heartbeats from it.

gcs-unreachable:
  says: |
    Failed to <start|connect to> GCS. *Last
    GCS <server |>is not alive
    Could not read * from GCS
    Check failed: *gcs_client
    Failed to <resubscribe|publish *> to GCS
    Ray cluster is not found at
    <Failed|Unable> to connect to <the |>GCS within
    GCS may have been killed
    Unable to connect to GCS (ray head)
    GCS <is|has been> <down|unavailable|dead|not reachable>
    GCS failed to respond
    Timed out while waiting for GCS to become available
    Failed to get cluster ID from GCS
    gcs_server [exit code
    lost connection to <the |>GCS
    <Failed|Unable> to connect to <the |>GCS
  figures: |
    GCS within {seconds#} seconds
    GCS <at|at address> {address}
  explains: [node-died, connection-refused]
  cause: >-
    Ray's GCS on the head< at {address}> cannot be reached< for {seconds} s>: the head died,
    restarted or is cut off.
  fix: >-
    Check the head's log and restarts (often OOM), and that its Service resolves and is open to this
    Pod on port 6379. To survive the loss of the head, turn on GCS fault tolerance with Redis.
  example: |
    gcs_rpc_client.h:552: Failed to connect to GCS within 60 seconds. GCS may have been killed.

head-replaced:
  says: |
    WrongClusterID
    Wrong cluster ID
    GCS returned an authentication error
    Session name * does not match persisted value
  explains: [gcs-unreachable]
  cause: The head was restarted as a new cluster, and this process belongs to the old one.
  fix: >-
    Restart the workers and run the job again. Keep the head on an on-demand node with memory to
    spare, or turn on GCS fault tolerance with Redis and a storage namespace for each cluster.
  example: |
    GCS returned an authentication error. This may happen when GCS is not backed by a DB and restarted

no-cluster:
  says: |
    Could not find any running Ray instance
    Ray has not been started yet
    Can't find a `node_ip_address.json`
  cause: This process is not connected to a Ray cluster.
  fix: >-
    Run it as a Ray job or in one of the cluster's Pods, or give ray.init the head's address, as in
    RAY_ADDRESS.
  example: |
    ConnectionError: Could not find any running Ray instance. Please specify the one to connect to

init-twice:
  says: |
    Maybe you called ray.init twice
    Ray Client is already connected
  cause: ray.init was called twice in one process.
  fix: Call ray.init once, or pass ignore_reinit_error=True. Tasks and actors are connected already.
  example: |
    RuntimeError: Maybe you called ray.init twice by accident?

init-with-resources:
  says: |
    When connecting to an existing cluster, {names*} must not be provided
  cause: ray.init was given resources, but it joins a cluster that has its own.
  fix: >-
    Remove <{names}, and >any other resource from ray.init; set them in the group's rayStartParams
    or limits.
  example: |
    ValueError: When connecting to an existing cluster, num_cpus and num_gpus must not be provided.

version-mismatch:
  says: |
    Version mismatch: The cluster was started with
    Python minor versions differ between client and server
    Client Ray installation incompatible with server
    Changing the ray version is not allowed
  figures: |
    cluster was started with: Ray: {ray} Python: {python}
    on node * started with: Ray: {own_ray} Python: {own_python}
  cause: >-
    Ray or Python differs in version between this process< (Ray {own_ray}, Python {own_python})> and
    the cluster< (Ray {ray}, Python {python})>.
  fix: >-
    Use the same Ray and Python versions in every image and client<: ray=={ray} on Python {python}>.
    Do not let the runtime env install another Ray.
  example: |
    RuntimeError: Version mismatch: The cluster was started with:
        Ray: 2.9.0
        Python: 3.10.7

client-disconnected:
  role: general
  says: |
    Ray Client connection timeout
    Request can't be sent because the Ray client has already been disconnected
    Failed during this or a previous request. Exception that broke the connection
    Starting Ray client server failed
    Initialization failure from server
    Unrecoverable error in data channel
  cause: The Ray Client connection to the head failed or broke.
  fix: >-
    Check that port 10001 of the head is reachable and that Ray and Python versions match; see
    ray_client_server*.err on the head. Submit long work as a job, which outlives a connection.
  example: |
    ConnectionError: ray client connection timeout

auth-token:
  says: |
    Token authentication is enabled but no authentication token
    <Invalid or missing|Missing|Invalid> authentication token
    ray.exceptions.AuthenticationError
  cause: The cluster wants Ray's authentication token, and this process has none or another.
  fix: >-
    Set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN from the cluster's Secret, in the client and in every
    Pod.
  example: |
    ray.exceptions.AuthenticationError: Token authentication is enabled but no authentication token was found.

infeasible-demand:
  role: wait
  permanent: true
  says: |
    No available node types can fulfill <resource request|resource requests|cluster constraint:|placement group requests> {demand*}
    No available node types can fulfill
    autoscaler could not find a node type to satisfy the request
    tasks with infeasible resource requests
    cannot be scheduled right now. It requires {demand*} for placement
    The actor or task with ID * cannot be scheduled right now
    Infeasible resource requests for
    <actor|task|request|placement group> *is infeasible
  explains: [resources-busy, placement-group-waits, serve-replica-waits, train-startup-timeout]
  cause: No worker group can ever meet a resource request<, {demand}>, so it waits for ever.
  fix: >-
    Ask for no more than one Pod has, or add a worker group whose Pods declare those resources (in
    limits or rayStartParams), with maxReplicas above 0. Check the spelling of custom resources.
  example: |
    (autoscaler +9s) Error: No available node types can fulfill resource request {'GPU': 1.0}. Add suitable node types

unschedulable:
  says: |
    TaskUnschedulableError
    ActorUnschedulableError
  cause: >-
    A task or actor can never be scheduled: the node that it is tied to is gone, or none has its
    resources.
  fix: >-
    Use soft=True with node affinity, or ask for resources and labels that a worker group declares.
  example: |
    ray.exceptions.ActorUnschedulableError: The actor is not schedulable: The node specified doesn't exist any more

resources-busy:
  role: wait
  says: |
    resource request cannot be scheduled right now: {demand*}
    all cluster resources being claimed by actors
    max number of worker nodes <per type |>reached
  cause: >-
    A resource request<, {demand},> waits because the cluster's resources are all taken, often by
    actors that hold them while idle.
  fix: >-
    Create fewer actors, lower their num_cpus, or end those of earlier runs; or add workers by
    raising the group's maxReplicas.
  example: |
    (autoscaler +1m) Warning: The following resource request cannot be scheduled right now: {'CPU': 1.0}. This is likely

placement-group-waits:
  role: wait
  says: |
    Waiting for creating a placement group of specs
    Cannot provide a placement group of
    Placement group creation timed out
    placement group * <not ready|was not created|could not be scheduled>
    number of required {device} exceeds the total number of available
    Timed out waiting for * placement group
  figures: |
    specs={specs*}
  cause: >-
    A placement group< of {specs}> cannot be placed: the cluster lacks the free GPUs, TPUs or CPUs
    for all its bundles at once.
  fix: >-
    Add workers (replicas or maxReplicas) or free those in use, or ask for fewer or smaller bundles,
    each within one Pod. In vLLM, reduce tensor_parallel_size times pipeline_parallel_size to the
    devices that ray status shows.
  example: |
    INFO ray_utils.py:212] Waiting for creating a placement group of specs for 70 seconds. specs=[{'GPU': 1.0}]. Check

bundle-too-small:
  says: |
    cannot fit into any bundles for the placement group
    placement group bundle index * is invalid
    No trial resources are available for launching
  cause: >-
    A task or actor asks for more than any bundle of its placement group has, or for a bundle that
    is not there.
  fix: >-
    Add every resource that it asks for, CPU too, to a bundle, or lower its request. Children
    inherit their parent's group unless given scheduling_strategy="DEFAULT".
  example: |
    ValueError: Cannot schedule Worker with the placement group because the resource request {'CPU': 1} cannot fit into any bundles for the placement group

placement-group-removed:
  role: general
  says: |
    placement group corresponding to this <task|Actor> has been removed
    because <its|the> placement group was removed
  cause: A placement group was removed while its tasks or actors still ran.
  fix: >-
    Remove it only after they finish. It ends with its creator, unless it has lifetime="detached".
  example: |
    ray.exceptions.TaskPlacementGroupRemoved: The placement group corresponding to this task has been removed.

bad-resource-request:
  says: |
    Use the '*' argument instead of specifying * in 'resources'
    resource quantities * must all be whole numbers
    is not a supported chip configuration
    The precision of the fractional quantity of resource
  cause: A task or actor asks for resources in a form that Ray refuses.
  fix: >-
    Use num_cpus and num_gpus for those two, whole numbers above 1, and 1, 2, 4 or 8 TPU chips of
    one host.
  example: |
    ValueError: The number of requested 'TPU' was set to 3 which is not a supported chip configuration.

actor-out-of-scope:
  says: |
    all references to the actor were removed
  cause: An actor ended because its last handle went out of scope.
  fix: >-
    Keep the actor's handle in a variable while its work runs, or give it a name and
    lifetime="detached".
  example: |
    The actor is dead because all references to the actor were removed.

actor-killed:
  role: general
  says: |
    dead because it was killed by `ray.kill`
  cause: An actor was ended by ray.kill while calls to it were pending.
  fix: >-
    Wait for its results before ray.kill. If Train, Tune or Serve killed it, look at their earlier
    messages.
  example: |
    The actor is dead because it was killed by `ray.kill`.

actor-name-taken:
  says: |
    The name {name} (namespace=*) is already taken
    Actor with name {name} already exists
  cause: An actor< named {name}> exists already, perhaps a detached one of an earlier run.
  fix: Pass get_if_exists=True, choose another name, or ray.kill the old actor.
  example: |
    ValueError: The name store (namespace=None) is already taken. Please use a different name

actor-not-found:
  says: |
    Failed to look up actor with name {name}
  cause: There is no actor< named {name}> in this Ray namespace.
  fix: >-
    Use the same namespace in ray.init or get_actor as its creator did, and create it first, with
    lifetime="detached" if another job uses it.
  example: |
    ValueError: Failed to look up actor with name 'store'. This could because

remote-called-directly:
  says: |
    <Remote functions|Actor methods> cannot be called directly
    Actors cannot be instantiated directly
    Attempting to call `get` on the value
    'ray._raylet.ObjectRef' object <is not|has no>
  cause: A remote function, actor or ObjectRef was used as if it were a plain one.
  fix: >-
    Call it with .remote(...), and pass the ObjectRef that it returns to ray.get. Refs inside a list
    or dict are not resolved for you.
  example: |
    TypeError: Remote functions cannot be called directly. Instead of running 'f()', try 'f.remote()'.

function-too-large:
  says: |
    The <remote function|actor> {name} is too large
    <Sent|Received> message larger than max
    exceeds maximum protobuf size of 2GB
  cause: >-
    A function or message<, {name},> is too large to send, most often as it captures a large array
    or model.
  fix: >-
    Put the large object in the store with ray.put and pass the reference as an argument, or load it
    inside the task.
  example: |
    ValueError: The remote function __main__.f is too large (521 MiB > FUNCTION_SIZE_ERROR_THRESHOLD=95 MiB).

read-only-array:
  says: |
    <assignment destination|buffer source array|output array> is read-only
  cause: The code writes to a read-only array, as those from Ray's object store are.
  fix: >-
    Copy the array before changing it: array = array.copy(). In map_batches, set
    zero_copy_batch=False.
  example: |
    ValueError: assignment destination is read-only

too-many-workers:
  doubtful: true
  role: passing
  says: |
    {count#} PYTHON worker processes have been started
  cause: >-
    Ray has started very many worker processes< ({count})>, as when tasks block in ray.get on other
    tasks.
  fix: >-
    Avoid nested ray.get: pass ObjectRefs as arguments, and limit tasks in flight with ray.wait.
  example: |
    (raylet) WARNING: 64 PYTHON worker processes have been started on node: 4f with address: 10.0.0.3.

worker-not-registering:
  role: wait
  says: |
    have not registered within the timeout
    Failed to register worker * to Raylet
    Failed to startup worker after retrying
  cause: Worker processes crash or hang as they start.
  fix: >-
    Read their .err files and runtime_env_setup logs in /tmp/ray/session_latest/logs; a broken
    package or py_executable is usual. For slow imports, add CPU or raise
    RAY_worker_register_timeout_seconds.
  example: |
    (raylet) worker_pool.cc:544: Some workers of the worker process(812) have not registered within the timeout.

agent-died:
  role: general
  says: |
    raylet exited immediately because <one Ray|the Ray|the dashboard|the runtime env> agent
    Runtime Env Agent timed out
  cause: One of Ray's agents failed, and the raylet exits with it.
  fix: >-
    Read dashboard_agent.log and runtime_env_agent.log in /tmp/ray/session_latest/logs. Usual causes
    are a port conflict, too little memory, and a grpcio or aiohttp that does not suit this Ray:
    reinstall ray[default].
  example: |
    agent_manager.cc:84: The raylet exited immediately because one Ray agent failed, agent_name = dashboard_agent.

raylet-exited:
  role: symptom
  says: |
    raylet [exit code
    Raylet is terminated
    The current node timed out during startup
  cause: The raylet, Ray's process on this node, exited or did not start.
  fix: >-
    See raylet.out and dashboard_agent.log in /tmp/ray/session_latest/logs; a volume at /tmp/ray
    keeps them across restarts.
  example: |
    ERR scripts.py:925 -- raylet [exit code=1]

ray-port-clash:
  says: |
    port number {port#} that is used by other components
    No available ports. Please specify a wider port range
  cause: Ray's ports clash or have run out<, at {port}>.
  fix: >-
    In rayStartParams, give that component a port outside the workers' range, which is 10002 to
    19999 by default, and keep that range wide.
  example: |
    ValueError: Ray component worker_ports is trying to use a port number 10100 that is used by other components.

redis-login:
  says: |
    WRONGPASS
    NOAUTH
    ERR AUTH
    ERR *'auth'
  explains: [redis-unreachable, redis-hung-up, gcs-unreachable]
  cause: Redis refuses Ray's login.
  fix: >-
    Redis refuses the login: correct redisPassword, and set redisUsername only for Redis 6 or later.
  example: |
    RedisError: WRONGPASS invalid username-password pair or user is disabled.

redis-hung-up:
  says: |
    RedisError: <Server closed the connection|connection reset>
  explains: [redis-unreachable, gcs-unreachable]
  cause: Redis closed the connection.
  fix: Redis hung up. If it wants TLS, start the address with rediss://; check the login too.
  example: |
    Check failed: RedisError: Server closed the connection

redis-unreachable:
  says: |
    <Failed to connect|not establish connection> to Redis
  explains: [gcs-unreachable]
  cause: The head cannot reach Redis, which holds its GCS state.
  fix: Check the Redis address, and that Redis is up. For TLS, start the address with rediss://.
  example: |
    redis_context.cc:333: Could not establish connection to Redis redis:6379

autoscaler-forbidden:
  says: |
    <401|403> Client Error*/<rayclusters|pods>
  cause: Kubernetes refuses the autoscaler's requests.
  fix: >-
    The API server refuses the autoscaler. The head's service account must exist, and may need a
    Role to get and patch rayclusters and to list pods.
  example: |
    requests.exceptions.HTTPError: 403 Client Error: Forbidden for url: https://kubernetes.default:443/apis/ray.io/v1/namespaces/a/rayclusters/b

tls-peer-name:
  says: |
    Peer name {name} is not in peer certificate
  explains: [gcs-unreachable]
  cause: Ray's TLS certificate does not name the address< {name}> that it is reached at.
  fix: >-
    Make each Pod's certificate in an init container, with the Pod's IP and the head Service's name
    among its subject alternative names (SANs), or let the operator do so with tlsOptions.
  example: |
    details = "Peer name 10.8.0.10 is not in peer certificate"

tls-incomplete:
  says: |
    RAY_USE_TLS is set
  cause: TLS is on, but its certificates are not given.
  fix: Set the three RAY_TLS_ variables, in every container that runs Ray.
  example: |
    RuntimeError: If the environment variable RAY_USE_TLS is set to true then RAY_TLS_SERVER_CERT must also be set.
