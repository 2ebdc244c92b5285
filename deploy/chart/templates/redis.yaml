{{- if eq .Values.redis.mode "bundled" }}
{{- $name := printf "%s-redis" (include "maskwire.name" .) }}
{{- $labels := include "maskwire.labels" (list . "redis") }}
{{- if not .Values.redis.bundled.existingSecret }}
{{ include "maskwire.randomSecret" (list . $name "password" "redis.bundled.existingSecret") }}
---
{{- end }}
# It is only a cache, so it has one pod and no disk.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "maskwire.confinedPod" . | nindent 6 }}
      containers:
        - name: redis
          image: {{ .Values.redis.bundled.image | quote }}
          {{- include "maskwire.confinedContainer" . | nindent 10 }}
          command: [redis-server]
          args:
            - --save
            - ""
            - --maxmemory
            - {{ .Values.redis.bundled.maxMemory | quote }}
            - --maxmemory-policy
            - allkeys-lru
            - --requirepass
            - $(REDIS_PASSWORD)
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "maskwire.redisSecret" . }}, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
          resources: {{ toJson .Values.redis.bundled.resources }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: redis, port: 6379}
{{- end }}
