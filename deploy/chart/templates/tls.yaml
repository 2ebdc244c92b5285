{{- with .Values.tls }}
{{- if not .enabled }}
{{- if not $.Values.auth.allowInsecure }}
{{- fail "without tls.enabled, calls and their token travel in the clear: set auth.allowInsecure if that is meant" }}
{{- else if or .existingSecret .issuerRef .mutual }}
{{- fail "tls.existingSecret, tls.issuerRef and tls.mutual need tls.enabled" }}
{{- end }}
{{- else if and .existingSecret .issuerRef }}
{{- fail "set tls.existingSecret or tls.issuerRef, not both" }}
{{- else if and .mutual (not (or .existingSecret .issuerRef)) }}
{{- fail "tls.mutual needs tls.existingSecret or tls.issuerRef" }}
{{- else if not (or .existingSecret .issuerRef $.Values.auth.enabled $.Values.auth.allowInsecure) }}
{{- fail "any client could use the service: set auth.enabled, tls.mutual or auth.allowInsecure" }}
{{- else if not .existingSecret }}
{{ include "maskwire.certificate" (list $ (include "maskwire.name" $) (include "maskwire.tlsSecret" $)) }}
{{- end }}
{{- end }}
