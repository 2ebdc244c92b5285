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

{{/* A Secret with one random value that upgrades keep. Takes (list $ "name" "key"). */}}
{{- define "maskwire.randomSecret" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $key := index . 2 -}}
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
