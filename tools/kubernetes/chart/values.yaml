# docs/kubernetes.md explains these. Invites are never values: they are in the Secret that `client.secret` names.

image:
  # Where you pushed what tools/kubernetes/make-image made.
  repository: localhost/fargpu
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# `fargpu serve`, on each node that has GPUs.
backend:
  enabled: true
  # Nodes with the label fargpu.dev/host=true, and these.
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # nvidia, or soft for the software device.
  driver: nvidia
  # Used only with the driver nvidia. Empty where NVIDIA's runtime is the default one.
  runtimeClassName: nvidia
  # Opened on the node's address.
  port: 7447
  metricsPort: 9447
  # On the node: the host's key and invites.
  folder: /var/lib/fargpu-host
  # How long the GPUs of a node that has gone silent stay its own.
  lease: 5m
  # How long a deleted pod waits for running programs.
  drainSeconds: 600
  # Lets the host check workers' memory against NVML, which gives the node's process ids.
  hostPID: true
  # Gives each tenant a /dev/shm, which NVIDIA's legacy IPC may need. It takes CAP_SYS_ADMIN.
  sharedMemory: false
  seccompProfile: {type: RuntimeDefault}
  updateStrategy: {type: OnDelete}
  priorityClassName: system-node-critical
  resources: {}
  env: {}
  extraArgs: []

# The device plugin, on each node whose pods may ask for a GPU.
client:
  enabled: true
  nodeSelector: {}
  tolerations: []
  # What pods ask for.
  resource: fargpu.dev/gpu
  # Such as 8G: each device is then that much of a GPU's memory. Empty: a whole GPU.
  slice: ""
  # socket, or fuse for the node's own ioctls, which takes a privileged plugin.
  nodes: socket
  # One key for each host, whose value is its invite. tools/kubernetes/enrol fills it.
  secret: fargpu-hosts
  metricsPort: 9448
  # On the node: the libraries and the containers' nodes.
  folder: /var/lib/fargpu
  # The kubelet's --root-dir.
  kubeletRoot: /var/lib/kubelet
  seccompProfile: {type: RuntimeDefault}
  # Replacing this pod ends the sessions of the node's programs.
  updateStrategy: {type: OnDelete}
  priorityClassName: system-node-critical
  resources: {}
  env: {}

# Turns encryption off at both ends, for a fabric that you trust.
cleartext: false

rdma:
  # Puts both kinds of pod on the node's network, and gives them its RDMA devices.
  enabled: false
  # Makes a fall to TCP an error.
  required: false
  # A resource of an RDMA device plugin, such as rdma/hca. Empty: the pods are privileged instead.
  resource: ""

# For the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
