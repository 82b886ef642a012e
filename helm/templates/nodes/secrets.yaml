{{- /* What is generated is read back at each upgrade, so it never changes by itself. */ -}}
{{- if not .Values.auth.existingSecret }}
{{- $old := lookup "v1" "Secret" .Release.Namespace (include "jobcluster.tokenSecret" .) }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "jobcluster.metadata" (list . "node" "-tokens") | nindent 2 }}
data:
  {{- range list "admin-token" "producer-token" }}
  {{ . }}: {{ dig "data" . (randAlphaNum 48 | b64enc) $old }}
  {{- end }}
{{- end }}

{{- if and .Values.tls.enabled (not .Values.tls.existingSecret) }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "jobcluster.metadata" (list . "node" "-tls") | nindent 2 }}
data:
  {{- with lookup "v1" "Secret" .Release.Namespace (include "jobcluster.tlsSecret" .) }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- $name := include "jobcluster.name" . }}
  {{- $hosts := list "localhost" (printf "*.%s" (include "jobcluster.headlessHost" .)) }}
  {{- range list $name (printf "%s-headless" $name) }}
  {{- $short := printf "%s.%s" . $.Release.Namespace }}
  {{- $hosts = concat $hosts (list . $short (printf "%s.svc" $short) (printf "%s.svc.cluster.local" $short)) }}
  {{- end }}
  {{- $ca := genCA (printf "%s authority" $name) 3650 }}
  {{- include "jobcluster.certificate" (list $ca (genSignedCert $name (list "127.0.0.1") $hosts 3650 $ca)) | nindent 2 }}
  {{- end }}
{{- end }}
