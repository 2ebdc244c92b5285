{{- if .Values.networkPolicy.enabled }}
{{- $name := include "maskwire.name" . }}
{{- $service := include "maskwire.labels" (list . "service") }}
{{- $redis := include "maskwire.labels" (list . "redis") }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- $service | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $service | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # A rule with no peers would admit everyone, so an empty list gets no rule.
  ingress:
    {{- with .Values.networkPolicy.clients }}
    - from: {{ toJson . }}
      ports: [{port: 50051}]
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - from: {{ toJson . }}
      ports: [{port: 9090}]
    {{- end }}
  egress:
    {{- if ne .Values.redis.mode "none" }}
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- end }}
    {{- if eq .Values.redis.mode "bundled" }}
    - to:
        - podSelector:
            matchLabels: {{- $redis | nindent 14 }}
      ports: [{port: 6379}]
    {{- else if eq .Values.redis.mode "external" }}
    - ports:
        {{- range prepend .Values.redis.external.otherPorts .Values.redis.external.port }}
        - port: {{ . }}
        {{- end }}
    {{- end }}
{{- if eq .Values.redis.mode "bundled" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-redis
  labels: {{- $redis | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $redis | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- $service | nindent 14 }}
      ports: [{port: 6379}]
{{- end }}
{{- end }}
