{{- $monitoring := .Values.monitoring }}
{{- if and (include "jobcluster.monitored" .) $monitoring.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "jobcluster.metadata" (list . "monitoring" "") | nindent 2 }}
    {{- with $monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The headless Services only, or each node would be counted twice.
  selector:
    matchLabels:
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
      jobcluster/scraped: "true"
  endpoints:
    - port: http
      {{- include "jobcluster.scrape" . | nindent 6 }}
      {{- if .Values.tls.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ include "jobcluster.headlessHost" . }}
        ca:
          secret: {name: {{ include "jobcluster.tlsSecret" . | quote }}, key: ca.crt}
      {{- end }}
    {{- if .Values.etcd.enabled }}
    - port: metrics
      {{- include "jobcluster.scrape" . | nindent 6 }}
    {{- end }}
{{- end }}

{{- define "jobcluster.scrape" -}}
interval: {{ .Values.monitoring.serviceMonitor.interval }}
relabelings:
  - {action: replace, targetLabel: job, replacement: {{ include "jobcluster.job" . }}}
  - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
{{- end }}
