{{- if .Values.etcd.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "jobcluster.metadata" (list . "etcd" "-etcd") | nindent 2 }}
    jobcluster/scraped: "true"
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # members must find each other before any can be ready
  selector:
    {{- include "jobcluster.selector" (list . "etcd") | nindent 4 }}
  ports:
    - {name: client, port: 2379, targetPort: client}
    - {name: peer, port: 2380, targetPort: peer}
    - {name: metrics, port: 2381, targetPort: metrics}
{{- end }}
