{{- $name := include "maskwire.name" . }}
{{- $labels := include "maskwire.labels" (list . "service") }}
{{- /* DNS itself takes a moment to learn of a pod. */}}
{{- $staleSeconds := add .Values.dnsCacheSeconds 5 }}
{{- if not (has .Values.redis.mode (list "bundled" "external" "none")) }}
{{- fail "redis.mode is bundled, external or none" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  minReadySeconds: {{ $staleSeconds }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      {{- include "maskwire.confinedPod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $staleSeconds (get .Values.flags "drain-seconds" | default 10 | float64 | ceil) 5 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - name: mask-service
          image: "{{ required "set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- include "maskwire.confinedContainer" . | nindent 10 }}
          args:
            - --listen=0.0.0.0:50051
            - --health-listen=0.0.0.0:50052
            - --metrics-listen=0.0.0.0:9090
            - --processes={{ .Values.processes }}
            {{- if eq .Values.redis.mode "bundled" }}
            - --redis=redis://{{ $name }}-redis:6379
            {{- end }}
            {{- if .Values.tls.enabled }}
            - --tls-cert=/etc/maskwire/tls/tls.crt
            - --tls-key=/etc/maskwire/tls/tls.key
            {{- end }}
            {{- if .Values.tls.mutual }}
            - --tls-client-ca=/etc/maskwire/tls/ca.crt
            {{- end }}
            {{- if .Values.auth.allowInsecure }}
            - --allow-insecure
            {{- end }}
            {{- include "maskwire.flags" .Values.flags | trim | nindent 12 }}
          env:
            {{- if .Values.auth.enabled }}
            - name: MASK_SERVICE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "maskwire.tokenSecret" . }}, key: token}
            {{- end }}
            {{- if eq .Values.redis.mode "bundled" }}
            - name: MASK_SERVICE_REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "maskwire.redisSecret" . }}, key: password}
            {{- else if eq .Values.redis.mode "external" }}
            - name: MASK_SERVICE_REDIS
              valueFrom:
                secretKeyRef:
                  name: {{ required "set redis.external.existingSecret" .Values.redis.external.existingSecret }}
                  key: url
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9090}
          # The kubelet's gRPC probes cannot use TLS, so they have a port of their own.
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            grpc: {port: 50052}
            periodSeconds: 10
            timeoutSeconds: 5
          # DNS drops the pod as this starts, and it serves for as long as caches may still name it.
          lifecycle:
            preStop:
              exec: {command: [sleep, "{{ $staleSeconds }}"]}
          resources: {{ include "maskwire.resources" . }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/maskwire/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 64Mi}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret: {secretName: {{ include "maskwire.tlsSecret" . }}}
        {{- end }}
