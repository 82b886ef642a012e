# Its name resolves to every ready node, so a client that is given it spreads over them.
apiVersion: v1
kind: Service
metadata:
  {{- include "jobcluster.metadata" (list . "node" "-headless") | nindent 2 }}
    jobcluster/scraped: "true"
spec:
  clusterIP: None
  selector:
    {{- include "jobcluster.selector" (list . "node") | nindent 4 }}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc{{ if .Values.tls.enabled }}, appProtocol: tls{{ end }}}
    - {name: http, port: 7071, targetPort: http{{ if .Values.tls.enabled }}, appProtocol: https{{ end }}}
---
# One address: for the web page, an Ingress, and clients that do not spread by themselves.
apiVersion: v1
kind: Service
metadata:
  {{- include "jobcluster.metadata" (list . "node" "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "jobcluster.selector" (list . "node") | nindent 4 }}
  ports:
    - {name: grpc, port: 7070, targetPort: grpc{{ if .Values.tls.enabled }}, appProtocol: tls{{ end }}}
    - {name: http, port: 7071, targetPort: http{{ if .Values.tls.enabled }}, appProtocol: https{{ end }}}
