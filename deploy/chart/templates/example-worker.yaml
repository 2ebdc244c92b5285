{{- if .Values.exampleWorker.enabled }}
{{- $name := include "maskwire.name" . }}
{{- $labels := include "maskwire.labels" (list . "example-worker") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-example
  labels: {{- $labels | nindent 4 }}
spec:
  replicas: {{ .Values.exampleWorker.replicas }}
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
        # The NetworkPolicy admits pods with this label.
        maskwire/client: "true"
    spec:
      {{- include "maskwire.confinedPod" . | nindent 6 }}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: {{ required "set exampleWorker.image" .Values.exampleWorker.image | quote }}
          {{- include "maskwire.confinedContainer" . | nindent 10 }}
          command: [vllm, serve]
          # It has no API key, so it listens within the pod alone. Reach it with `kubectl port-forward`.
          args: [{{ .Values.exampleWorker.model | quote }}, --host=127.0.0.1, --port=8000]
          readinessProbe:
            exec:
              command: [python3, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
            timeoutSeconds: 5
          env:
            - {name: HOME, value: /tmp}
            - {name: USER, value: worker}
            - {name: MASKWIRE, value: "{{ $name }}:50051"}
            {{- if .Values.auth.enabled }}
            - name: MASKWIRE_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "maskwire.tokenSecret" . }}, key: token}
            {{- end }}
            {{- if .Values.tls.enabled }}
            - {name: MASKWIRE_TLS_CA, value: /etc/maskwire/tls/ca.crt}
            {{- else }}
            - {name: MASKWIRE_ALLOW_INSECURE, value: "true"}
            {{- end }}
            {{- if .Values.tls.mutual }}
            - {name: MASKWIRE_TLS_CERT, value: /etc/maskwire/tls/tls.crt}
            - {name: MASKWIRE_TLS_KEY, value: /etc/maskwire/tls/tls.key}
            {{- end }}
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/maskwire/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
        {{- if .Values.tls.enabled }}
        - {{- include "maskwire.clientTlsVolume" (list . .Values.exampleWorker.tlsSecret "exampleWorker.tlsSecret") | nindent 10 }}
        {{- end }}
{{- end }}
