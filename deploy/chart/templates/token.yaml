{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
{{ include "maskwire.randomSecret" (list . (include "maskwire.tokenSecret" .) "token" "auth.existingSecret") }}
{{- end }}
