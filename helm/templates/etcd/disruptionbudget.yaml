{{- if .Values.etcd.enabled }}
{{ include "jobcluster.disruptionBudget" (list . "etcd" "-etcd" 1) }}
{{- end }}
