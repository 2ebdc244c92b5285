{{/*
A certificate for the Service `name`, in the Secret `secret`. Takes (list $ "name" "secret").
cert-manager issues it, or else the chart makes it once, and puts its authority in the ConfigMap NAME-ca.
*/}}
{{- define "maskwire.certificate" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $secret := index . 2 }}
{{- $labels := include "maskwire.labels" (list $root "secret") }}
{{- $long := printf "%s.%s" $name $root.Release.Namespace }}
{{- $hosts := list $name $long (printf "%s.svc" $long) (printf "%s.svc.%s" $long $root.Values.tls.clusterDomain) }}
{{- if $root.Values.tls.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  secretName: {{ $secret }}
  dnsNames: {{ toJson $hosts }}
  issuerRef: {{ toJson $root.Values.tls.issuerRef }}
{{- else }}
{{- include "maskwire.requireCluster" (list $root $secret "tls.issuerRef, or tls.existingSecret and for a worker worker.httpsSecret") }}
{{- $data := (lookup "v1" "Secret" $root.Release.Namespace $secret).data }}
{{- $authority := lookup "v1" "ConfigMap" $root.Release.Namespace (printf "%s-ca" $name) | dig "data" "ca.crt" "" }}
{{- if not $data }}
{{- /* The authority's key is not kept, so it can sign nothing else. */}}
{{- $signer := genCA (printf "%s authority" $name) 3650 }}
{{- $certificate := genSignedCert $name nil $hosts 3650 $signer }}
{{- $authority = $signer.Cert }}
{{- $data = dict "tls.crt" (b64enc $certificate.Cert) "tls.key" (b64enc $certificate.Key) }}
{{- end }}
{{- $authority = get $data "ca.crt" | b64dec | default $authority }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $secret }}
  labels: {{- $labels | nindent 4 }}
data: {{ toJson $data }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-ca
  labels: {{- $labels | nindent 4 }}
data:
  ca.crt: {{ required (printf "the ConfigMap %s-ca is gone: restore it, or delete the Secret %s for a new authority" $name $secret) $authority | quote }}
{{- end }}
{{- end }}

{{/* The volume from which a client of the service reads ca.crt. Takes (list $ "the client's own Secret" "its value's name"). */}}
{{- define "maskwire.clientTlsVolume" -}}
{{- $root := index . 0 }}{{ $own := index . 1 -}}
name: tls
{{- with $root.Values.tls }}
{{- if or .mutual $own }}
secret: {secretName: {{ required (printf "set %s" (index $ 2)) $own }}}
{{- else if or .issuerRef .existingSecret }}
secret:
  secretName: {{ include "maskwire.tlsSecret" $root }}
  items: [{key: ca.crt, path: ca.crt}]
{{- else }}
configMap: {name: {{ include "maskwire.name" $root }}-ca}
{{- end }}
{{- end }}
{{- end }}
