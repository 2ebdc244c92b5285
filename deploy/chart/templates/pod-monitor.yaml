{{- if .Values.podMonitor.enabled }}
{{- $name := include "maskwire.name" . }}
{{- $labels := include "maskwire.labels" (list . "service") }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{ merge (fromYaml $labels) .Values.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
{{- if .Values.worker.enabled }}
{{- $labels = include "maskwire.labels" (list . "worker") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-worker
  labels: {{ merge (fromYaml $labels) .Values.podMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  podMetricsEndpoints:
    - port: api
      interval: {{ .Values.podMonitor.interval }}
      authorization:
        credentials: {name: {{ include "maskwire.workerKeySecret" . }}, key: api-key}
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ $name }}-worker
        ca:
          {{- if or .Values.worker.httpsSecret .Values.tls.issuerRef }}
          secret: {name: {{ include "maskwire.workerHttpsSecret" . }}, key: ca.crt}
          {{- else }}
          configMap: {name: {{ $name }}-worker-ca, key: ca.crt}
          {{- end }}
      {{- end }}
{{- end }}
{{- end }}
