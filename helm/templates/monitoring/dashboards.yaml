{{- $dashboards := .Values.monitoring.dashboards }}
{{- if and (include "jobcluster.monitored" .) $dashboards.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "jobcluster.name" . }}-dashboards
  namespace: {{ $dashboards.namespace | default .Release.Namespace | quote }}
  labels:
    {{- include "jobcluster.labels" (list . "monitoring") | nindent 4 }}
    {{- with $dashboards.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
data:
  {{- (.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
