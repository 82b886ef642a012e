{{- /* etcd has an authority of its own, so a client certificate for the nodes does not open it. */ -}}
{{- if and .Values.etcd.enabled (not .Values.etcd.serverSecret) }}
{{- $data := dict
  "server" (lookup "v1" "Secret" .Release.Namespace (include "jobcluster.etcdServerSecret" .)).data
  "client" (lookup "v1" "Secret" .Release.Namespace (include "jobcluster.etcdClientSecret" .)).data
}}
{{- if ne (empty $data.server) (empty $data.client) }}
{{- fail "one of etcd's two certificate Secrets is gone: restore it, or delete the other to have both made anew (docs/runbook.md)" }}
{{- else if not $data.server }}
{{- $host := include "jobcluster.etcdHost" . }}
{{- $ca := genCA (printf "%s-etcd authority" (include "jobcluster.name" .)) 3650 }}
{{- $server := genSignedCert "etcd" (list "127.0.0.1") (list $host (printf "*.%s" $host) "localhost") 3650 $ca }}
{{- $_ := set $data "server" (include "jobcluster.certificate" (list $ca $server) | fromYaml) }}
{{- $_ := set $data "client" (include "jobcluster.certificate" (list $ca (genSignedCert "jobcluster" nil nil 3650 $ca)) | fromYaml) }}
{{- end }}
{{- range $role, $files := $data }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "jobcluster.metadata" (list $ "etcd" (printf "-etcd-%s" $role)) | nindent 2 }}
data:
  {{- toYaml $files | nindent 2 }}
{{- end }}
{{- end }}
