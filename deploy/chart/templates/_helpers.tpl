{{- define "maskwire.name" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}
{{- end }}

{{/* Takes (list $ "component"). */}}
{{- define "maskwire.labels" -}}
app.kubernetes.io/name: maskwire
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "maskwire.tokenSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-token" (include "maskwire.name" .)) }}
{{- end }}

{{- define "maskwire.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-%s" (include "maskwire.name" .) (empty .Values.tls.issuerRef | ternary "tls" "issued-tls")) }}
{{- end }}

{{- define "maskwire.redisSecret" -}}
{{ .Values.redis.bundled.existingSecret | default (printf "%s-redis" (include "maskwire.name" .)) }}
{{- end }}

{{- define "maskwire.workerKeySecret" -}}
{{ .Values.worker.existingSecret | default (printf "%s-worker" (include "maskwire.name" .)) }}
{{- end }}

{{- define "maskwire.workerHttpsSecret" -}}
{{ .Values.worker.httpsSecret | default (printf "%s-worker-%s" (include "maskwire.name" .) (empty .Values.tls.issuerRef | ternary "tls" "issued-tls")) }}
{{- end }}

{{/*
A random secret stays the same only if the chart can read it back. Takes (list $ "its name" "the values that replace it").
With a cluster, even an empty list of Secrets has a kind. Helm keeps its releases in Secrets, so it may list them.
*/}}
{{- define "maskwire.requireCluster" -}}
{{- if not (lookup "v1" "Secret" (first .).Release.Namespace "") }}
{{- fail (printf "without a cluster, as under `helm template` or Argo CD, the Secret %s would change at each render: set %s" (index . 1) (index . 2)) }}
{{- end }}
{{- end }}

{{/* A map of flags as items of `args`. */}}
{{- define "maskwire.flags" -}}
{{- range $flag, $value := . }}
{{- /* toJson, because Go prints a large number as 1e+06. */}}
- {{ printf "--%s=%s" $flag (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
{{- end }}
{{- end }}

{{/* A Secret with one random value that upgrades keep. Takes (list $ "name" "key" "the value that replaces it"). */}}
{{- define "maskwire.randomSecret" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $key := index . 2 }}
{{- include "maskwire.requireCluster" (list $root $name (index . 3)) -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "maskwire.labels" (list $root "secret") | nindent 4 }}
data:
  {{ $key }}: {{ lookup "v1" "Secret" $root.Release.Namespace $name | dig "data" $key (randAlphaNum 40 | b64enc) | quote }}
{{- end }}

{{- define "maskwire.confinedPod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "maskwire.confinedContainer" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
