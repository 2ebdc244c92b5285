image:
  # Build deploy/Dockerfile, and push it to a registry of your own.
  repository: ""
  # The chart's appVersion when empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Serving processes in each pod: one for each requested core.
processes: 2
# There is no CPU limit, because throttling a pod for its compiles would stall its steps too.
# Memory follows from `processes` and the budgets in `flags`. A limit of your own that is below them is refused.
resources:
  requests: {cpu: "2"}
  limits: {}
# More flags of mask-service, as in `max-cache-bytes: 512MiB`.
flags:
  max-compile-bytes: 512MiB

# Used when autoscaling is off.
replicas: 2
autoscaling:
  enabled: true
  minReplicas: 2
  maxReplicas: 16
  targetCPUUtilizationPercentage: 50
disruptionBudget:
  maxUnavailable: 1
# How long DNS may give old answers. CoreDNS caches for 30 s; add the time of any cache in front of it.
# A new pod counts as available, and an old one stops serving, only this long after DNS has changed.
dnsCacheSeconds: 30

# The chart can keep the secrets that it makes only if it can read them back from the cluster. Rendered without one, as
# by `helm template` or Argo CD, it refuses to make any, and names the value with which to give your own.
auth:
  # Require a bearer token.
  enabled: true
  # A Secret with the key `token`. When empty, the chart makes one with a random token and keeps it across upgrades.
  existingSecret: ""
  # Must be true to run without TLS, as under a service mesh that encrypts.
  allowInsecure: false

# By default the chart makes an authority and a certificate for ten years, and keeps them across upgrades.
# Clients read the authority from the ConfigMap RELEASE-ca, which holds no key.
tls:
  enabled: true
  # Or cert-manager issues and renews it, as with `{name: my-ca, kind: ClusterIssuer}`.
  issuerRef: {}
  # Or a Secret with the keys tls.crt and tls.key has it. It must name the Service as clients do.
  existingSecret: ""
  # Require client certificates signed by the Secret's ca.crt. It needs issuerRef or existingSecret.
  mutual: false
  clusterDomain: cluster.local

redis:
  # bundled, external or none.
  mode: bundled
  external:
    # A Secret whose key `url` is the value for --redis, with its password.
    existingSecret: ""
    # The NetworkPolicy lets the pods reach this port.
    port: 6379
    # And these, such as 26379 for Sentinels.
    otherPorts: []
  bundled:
    # A Secret with the key `password`. When empty, the chart makes one.
    existingSecret: ""
    image: redis:7.2-alpine
    maxMemory: 512mb
    resources:
      requests: {cpu: 100m, memory: 640Mi}
      limits: {memory: 768Mi}

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may call the service and the worker, and that may read their metrics.
  clients:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {maskwire/client: "true"}
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

# For the Prometheus Operator, whose definition of PodMonitor must be in the cluster. It covers the worker too.
podMonitor:
  enabled: false
  # Those by which your Prometheus selects monitors, such as `release: prometheus`.
  labels: {}
  interval: 30s

nodeSelector: {}
tolerations: []

# `maskwire serve`, which answers OpenAI's chat completions with masks from the service, as the Service RELEASE-worker.
worker:
  enabled: false
  replicas: 1
  # Build deploy/Dockerfile with `--target worker`.
  image: ""
  model: ibm-granite/granite-4.0-350m
  # More flags of `maskwire serve`, as in `batch-size: 32`.
  flags: {}
  # More variables, such as HF_TOKEN.
  env: []
  # A Secret with the key `api-key`. When empty, the chart makes one.
  existingSecret: ""
  # With tls.enabled it serves HTTPS, with a certificate from tls.issuerRef or one whose authority is in the ConfigMap
  # RELEASE-worker-ca. Or name a Secret with tls.crt and tls.key, and with ca.crt for a PodMonitor.
  httpsSecret: ""
  # For its calls to the service: a Secret with ca.crt and, for mutual TLS, the client's tls.crt and tls.key.
  tlsSecret: ""
  # Keeps the downloaded model, as in `persistentVolumeClaim: {claimName: models}`. When empty, each pod downloads it.
  modelVolume: {}
  # These suit the default model on a CPU.
  resources:
    requests: {cpu: "2", memory: 8Gi}
    limits: {memory: 8Gi}
  nodeSelector: {}
  tolerations: []

# A vLLM Deployment on GPUs that takes its masks from the service, to copy from.
exampleWorker:
  enabled: false
  replicas: 1
  # An image with vLLM and maskwire.
  image: ""
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  # A Secret with ca.crt and, for mutual TLS, the client's tls.crt and tls.key. When empty, the service's ca.crt.
  tlsSecret: ""
