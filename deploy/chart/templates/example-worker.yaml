{{- if .Values.exampleWorker.enabled }}
{{- $name := include "maskwire.name" . }}
{{- $labels := include "maskwire.labels" (list . "example-worker") }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-example
  labels: {{- $labels | nindent 4 }}
spec:
  backoffLimit: 2
  template:
    metadata:
      labels:
        {{- $labels | nindent 8 }}
        # The NetworkPolicy admits pods with this label.
        maskwire/client: "true"
    spec:
      {{- include "maskwire.confinedPod" . | nindent 6 }}
      restartPolicy: Never
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: worker
          image: {{ required "set exampleWorker.image" .Values.exampleWorker.image | quote }}
          {{- include "maskwire.confinedContainer" . | nindent 10 }}
          command:
            - python
            - -c
            - {{ .Files.Get "example_worker.py" | quote }}
          env:
            - {name: HOME, value: /tmp}
            - {name: USER, value: worker}
            - {name: MODEL, value: {{ .Values.exampleWorker.model | quote }}}
            - {name: MASKS_TARGET, value: "{{ $name }}:50051"}
            {{- if .Values.auth.enabled }}
            - name: MASKS_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "maskwire.tokenSecret" . }}, key: token}
            {{- end }}
            {{- if .Values.tls.enabled }}
            - {name: MASKS_TLS_CA, value: /etc/maskwire/tls/ca.crt}
            {{- else }}
            - {name: MASKS_ALLOW_INSECURE, value: "true"}
            {{- end }}
            {{- if .Values.tls.mutual }}
            - {name: MASKS_TLS_CERT, value: /etc/maskwire/tls/tls.crt}
            - {name: MASKS_TLS_KEY, value: /etc/maskwire/tls/tls.key}
            {{- end }}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/maskwire/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if .Values.tls.enabled }}
        - name: tls
          {{- if or .Values.tls.mutual .Values.exampleWorker.tlsSecret }}
          secret: {secretName: {{ required "set exampleWorker.tlsSecret" .Values.exampleWorker.tlsSecret }}}
          {{- else }}
          secret:
            secretName: {{ include "maskwire.tlsSecret" . }}
            items: [{key: ca.crt, path: ca.crt}]
          {{- end }}
        {{- end }}
{{- end }}
