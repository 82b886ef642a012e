{{- $rules := .Values.monitoring.rules }}
{{- if and (include "jobcluster.monitored" .) $rules.enabled }}
{{- $group := (.Files.Get "files/alerts.yml" | fromYaml).groups | first }}
{{- $kept := list }}
{{- $unknown := $rules.disabled }}
{{- range $group.rules }}
  {{- $unknown = without $unknown .alert }}
  {{- $_ := set . "expr" (replace "job=\"jobcluster\"" (printf "job=%q" (include "jobcluster.job" $)) .expr) }}
  {{- $_ := set .labels "namespace" $.Release.Namespace }}
  {{- $_ := set .annotations "runbook_url" (replace "docs/runbook.md" $rules.runbookUrl .annotations.runbook_url) }}
  {{- if not (has .alert $rules.disabled) }}{{ $kept = append $kept . }}{{ end }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "monitoring.rules.disabled names no alert: %s. docs/runbook.md lists them" (join ", " .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "jobcluster.metadata" (list . "monitoring" "") | nindent 2 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  groups:
    - name: {{ $group.name }}
      rules:
        {{- toYaml $kept | nindent 8 }}
{{- end }}
