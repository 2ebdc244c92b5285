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
resources:
  requests: {cpu: "2", memory: 2Gi}
  limits: {memory: 4Gi}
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

auth:
  # Require a bearer token.
  enabled: true
  # A Secret with the key `token`. When empty, the chart makes one with a random token and keeps it across upgrades.
  existingSecret: ""
  # Must be true to run with neither a token nor TLS.
  allowInsecure: false

tls:
  # A Secret with the keys tls.crt and tls.key. The certificate must name the Service as clients do.
  existingSecret: ""
  # Require client certificates signed by that Secret's ca.crt.
  mutual: false

redis:
  # bundled, external or none.
  mode: bundled
  external:
    # A Secret whose key `url` is a redis:// or rediss:// URL, with its password.
    existingSecret: ""
    # The NetworkPolicy lets the pods reach this port.
    port: 6379
  bundled:
    image: redis:7.2-alpine
    maxMemory: 512mb
    resources:
      requests: {cpu: 100m, memory: 640Mi}
      limits: {memory: 768Mi}

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may call the service, and that may read its metrics.
  clients:
    - podSelector:
        matchLabels: {maskwire/client: "true"}
  scrapers:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

nodeSelector: {}
tolerations: []

# A Job that generates on a GPU with masks from the service, to copy from.
exampleWorker:
  enabled: false
  # An image with CUDA torch and maskwire[client].
  image: ""
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  # With TLS: a Secret with ca.crt and, for mutual TLS, the client's tls.crt and tls.key.
  tlsSecret: ""
