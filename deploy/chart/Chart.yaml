apiVersion: v2
name: maskwire
description: The maskwire mask service, which computes token masks for constrained decoding.
type: application
version: 0.2.0
appVersion: 0.2.0
# The first version in which gRPC probes are stable.
kubeVersion: ">=1.27.0-0"
