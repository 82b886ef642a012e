{{- if and .Values.etcd.enabled .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "jobcluster.metadata" (list . "etcd" "-etcd") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "jobcluster.selector" (list . "etcd") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 2379}]
      from:
        {{- include "jobcluster.peer" (list . "node") | nindent 8 }}
        {{- include "jobcluster.peer" (list . "etcd-defrag") | nindent 8 }}
    - ports: [{port: 2379}, {port: 2380}]
      from:
        {{- include "jobcluster.peer" (list . "etcd") | nindent 8 }}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: 2381}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
  egress:
    {{- include "jobcluster.etcdEgress" (list . 2379 2380) | nindent 4 }}
{{- if .Values.etcd.defrag.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "jobcluster.metadata" (list . "etcd-defrag" "-etcd-defrag") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "jobcluster.selector" (list . "etcd-defrag") | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    {{- include "jobcluster.etcdEgress" (list . 2379) | nindent 4 }}
{{- end }}
{{- end }}

{{- /* Takes (list $ PORT...). */}}
{{- define "jobcluster.etcdEgress" -}}
{{ include "jobcluster.dnsEgress" . }}
- ports:
    {{- range rest . }}
    - port: {{ . }}
    {{- end }}
  to:
    {{- include "jobcluster.peer" (list (first .) "etcd") | nindent 4 }}
{{- end }}
