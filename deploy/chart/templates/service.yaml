# Headless, so that its name resolves to every ready pod and each client chooses among them.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "maskwire.name" . }}
  labels: {{- include "maskwire.labels" (list . "service") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "maskwire.labels" (list . "service") | nindent 4 }}
  ports:
    # A mesh reads `grpc` as HTTP/2 in the clear, from the port's name too.
    {{- $protocol := ternary "tls" "grpc" .Values.tls.enabled }}
    - {name: {{ $protocol }}, port: 50051, appProtocol: {{ $protocol }}}
    - {name: metrics, port: 9090}
