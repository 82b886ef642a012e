{{- $scaling := .Values.autoscaling }}
{{- if $scaling.enabled }}
{{- $mine := printf "job=%q" (include "jobcluster.job" .) }}
{{- with .Values.node.queues }}
{{- $patterns := list }}
{{- range . }}{{ $patterns = append $patterns (regexQuoteMeta .) }}{{ end }}
{{- $mine = printf "%s, queue=~%q" $mine (join "|" $patterns) }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "jobcluster.metadata" (list . "node" "") | nindent 2 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: {{ include "jobcluster.name" . }}
  # Never 0: the nodes take the enqueues, and report the depth.
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ int $scaling.scaleDownAfterSeconds }}
          policies:
            - {type: Pods, value: 1, periodSeconds: 60}
  triggers:
    - type: prometheus
      metricType: AverageValue
      {{- with $scaling.authenticationRef }}
      authenticationRef: {name: {{ quote . }}}
      {{- end }}
      metadata:
        serverAddress: {{ $scaling.prometheusUrl | quote }}
        {{- if $scaling.authenticationRef }}
        authModes: bearer
        {{- end }}
        threshold: "{{ int $scaling.jobsPerNode }}"
        ignoreNullValues: "false"  # no data is an error that holds the size, and not an empty queue
        # Every node reports the whole depth. More nodes would not help paused jobs, or unserved ones.
        query: |-
          sum(
            (
              sum by (queue) (max by (queue, state) (jobcluster_jobs{ {{- $mine }}, state=~"waiting|running"}))
              - max by (queue) (jobcluster_unserved_jobs{ {{- $mine -}} })
            ) * (1 - max by (queue) (jobcluster_queue_paused{ {{- $mine -}} }))
          ) or 0 * max(jobcluster_nodes{job={{ include "jobcluster.job" . | quote }}})
{{- end }}
