{{/* A quantity of Kubernetes, or a size of mask-service, in whole MiB. */}}
{{- define "maskwire.mebibytes" -}}
{{- $text := kindIs "string" . | ternary . (toJson .) }}
{{- $number := regexFind "^[0-9.]+" $text }}
{{- $units := dict "" 1 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $unit := get $units (trimPrefix $number $text | trimSuffix "B") }}
{{- if not (and $number $unit) }}{{ fail (printf "%s is not a size such as 512Mi" $text) }}{{ end }}
{{- divf (mulf $number $unit) 1048576 | ceil | int }}
{{- end }}

{{/*
The container's resources. Past its limit the kernel kills the whole container, so the limit covers every budget at
once, and the request covers full caches. docs/operations.md gives the sum. The defaults are those of mask-service.
*/}}
{{- define "maskwire.resources" -}}
{{- $mib := dict }}
{{- range $flag, $default := dict "cache" "256MiB" "vocabulary" "1GiB" "pending" "128MiB" "compile" "1GiB" }}
{{- $_ := get $.Values.flags (printf "max-%s-bytes" $flag) | default $default | include "maskwire.mebibytes" | set $mib $flag }}
{{- end }}
{{- $processes := get .Values.flags "processes" | default .Values.processes | int }}
{{- if lt $processes 1 }}{{ fail "processes must be a number, as memory follows from it" }}{{ end }}
{{- $workers := get .Values.flags "compile-workers" | default 3 }}
{{- $caches := div (mul 5 (add $mib.cache $mib.vocabulary)) 4 }}
{{- $steady := add 128 (mul $processes (add 128 $caches (mul $workers 64))) }}
{{- $most := add $steady (mul $processes (add $mib.pending (mul $workers $mib.compile))) }}
{{- $derived := dict "requests" (dict "memory" (printf "%dMi" $steady)) "limits" (dict "memory" (printf "%dMi" $most)) }}
{{- $resources := merge (deepCopy .Values.resources) $derived }}
{{- if lt (include "maskwire.mebibytes" $resources.limits.memory | int) $most }}
{{- fail (printf "resources.limits.memory is below the %dMi that the budgets allow: leave it out, or lower processes or the flags max-compile-bytes, max-vocabulary-bytes and max-cache-bytes" $most) }}
{{- end }}
{{- toJson $resources }}
{{- end }}
