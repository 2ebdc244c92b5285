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
    - {name: grpc, port: 50051, appProtocol: grpc}
    - {name: metrics, port: 9090}
