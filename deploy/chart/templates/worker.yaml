{{- if .Values.worker.enabled }}
{{- $service := include "maskwire.name" . }}
{{- $name := printf "%s-worker" $service }}
{{- $labels := include "maskwire.labels" (list . "worker") }}
{{- $keySecret := include "maskwire.workerKeySecret" . }}
{{- $httpsSecret := include "maskwire.workerHttpsSecret" . }}
{{- $scheme := ternary "HTTPS" "HTTP" .Values.tls.enabled }}
{{- if not .Values.worker.existingSecret }}
{{ include "maskwire.randomSecret" (list . $keySecret "api-key" "worker.existingSecret") }}
---
{{- end }}
{{- if and .Values.tls.enabled (not .Values.worker.httpsSecret) }}
{{ include "maskwire.certificate" (list . $name $httpsSecret) }}
---
{{- else if and .Values.worker.httpsSecret (not .Values.tls.enabled) }}
{{- fail "worker.httpsSecret needs tls.enabled" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.worker.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
        # The service's NetworkPolicy admits pods with this label.
        maskwire/client: "true"
    spec:
      {{- include "maskwire.confinedPod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add (dig "drain-seconds" 30 .Values.worker.flags) 15 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.worker.nodeSelector }}
      tolerations: {{ toJson .Values.worker.tolerations }}
      containers:
        - name: worker
          image: {{ required "set worker.image to where you pushed the worker's image" .Values.worker.image | quote }}
          {{- include "maskwire.confinedContainer" . | nindent 10 }}
          args:
            - {{ printf "--model=%s" .Values.worker.model | quote }}
            - --listen=0.0.0.0:8000
            - --target={{ $service }}:50051
            {{- if .Values.tls.enabled }}
            - --tls-ca=/etc/maskwire/tls/ca.crt
            - --https-cert=/etc/maskwire/https/tls.crt
            - --https-key=/etc/maskwire/https/tls.key
            {{- else }}
            - --allow-insecure
            {{- end }}
            {{- if .Values.tls.mutual }}
            - --tls-cert=/etc/maskwire/tls/tls.crt
            - --tls-key=/etc/maskwire/tls/tls.key
            {{- end }}
            {{- with .Values.worker.flags }}
            {{- include "maskwire.flags" . | trim | nindent 12 }}
            {{- end }}
          env:
            - name: MASKWIRE_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ $keySecret }}, key: api-key}
            {{- if .Values.auth.enabled }}
            - name: MASK_SERVICE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "maskwire.tokenSecret" . }}, key: token}
            {{- end }}
            {{- range .Values.worker.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: api, containerPort: 8000}
          # The port opens once the model has been downloaded and has answered a request.
          startupProbe:
            httpGet: {path: /health, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /health, port: api, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          # It serves on while the nodes take it out of the Service.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{ toJson .Values.worker.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: models, mountPath: /models}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/maskwire/tls, readOnly: true}
            - {name: https, mountPath: /etc/maskwire/https, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {{ merge (dict "name" "models") (.Values.worker.modelVolume | default (dict "emptyDir" dict)) | toJson }}
        {{- if .Values.tls.enabled }}
        - {{- include "maskwire.clientTlsVolume" (list . .Values.worker.tlsSecret "worker.tlsSecret") | nindent 10 }}
        - name: https
          secret: {secretName: {{ $httpsSecret }}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - {name: {{ lower $scheme }}, port: 8000}
{{- if .Values.networkPolicy.enabled }}
---
# It may reach any address, since it downloads its model.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- $labels | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- with concat .Values.networkPolicy.clients .Values.networkPolicy.scrapers }}
    - from: {{ toJson . }}
      ports: [{port: 8000}]
    {{- end }}
{{- end }}
{{- end }}
