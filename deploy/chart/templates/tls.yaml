{{- $name := include "maskwire.name" . }}
{{- $secret := include "maskwire.tlsSecret" . }}
{{- $long := printf "%s.%s" $name .Release.Namespace }}
{{- $hosts := list $name $long (printf "%s.svc" $long) (printf "%s.svc.%s" $long .Values.tls.clusterDomain) }}
{{- with .Values.tls }}
{{- if not .enabled }}
{{- if not $.Values.auth.allowInsecure }}
{{- fail "without tls.enabled, calls and their token travel in the clear: set auth.allowInsecure if that is meant" }}
{{- else if or .existingSecret .issuerRef .mutual }}
{{- fail "tls.existingSecret, tls.issuerRef and tls.mutual need tls.enabled" }}
{{- end }}
{{- else if and .existingSecret .issuerRef }}
{{- fail "set tls.existingSecret or tls.issuerRef, not both" }}
{{- else if .issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  labels: {{- include "maskwire.labels" (list $ "secret") | nindent 4 }}
spec:
  secretName: {{ $secret }}
  dnsNames: {{ toJson $hosts }}
  issuerRef: {{ toJson .issuerRef }}
{{- else if not .existingSecret }}
{{- if .mutual }}
{{- fail "tls.mutual needs tls.existingSecret or tls.issuerRef" }}
{{- else if not (or $.Values.auth.enabled $.Values.auth.allowInsecure) }}
{{- fail "any client could use the service: set auth.enabled, tls.mutual or auth.allowInsecure" }}
{{- end }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $secret }}
  labels: {{- include "maskwire.labels" (list $ "secret") | nindent 4 }}
{{- with (lookup "v1" "Secret" $.Release.Namespace $secret).data }}
data: {{ toJson . }}
{{- else }}
{{- /* The authority's key is not kept, so it can sign nothing else. */}}
{{- $authority := genCA (printf "%s authority" $name) 3650 }}
{{- $certificate := genSignedCert $name nil $hosts 3650 $authority }}
data:
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $certificate.Cert }}
  tls.key: {{ b64enc $certificate.Key }}
{{- end }}
{{- end }}
{{- end }}
