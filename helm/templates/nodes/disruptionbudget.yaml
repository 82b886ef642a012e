{{- if .Values.disruptionBudget.enabled }}
{{ include "jobcluster.disruptionBudget" (list . "node" "" .Values.disruptionBudget.maxUnavailable) }}
{{- end }}
