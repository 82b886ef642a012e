{{- /* Refuses what the schema cannot see: values that do not fit together. It renders nothing. */ -}}
{{- $name := include "jobcluster.name" . -}}
{{- $external := .Values.externalEtcd -}}

{{- if not (regexMatch "^[a-z][-a-z0-9]*$" $name) -}}
{{- fail (printf "%q cannot name a Service, which starts with a letter and has no dots: set fullnameOverride" $name) -}}
{{- end -}}

{{- with .Values.etcd -}}
{{- if .enabled -}}
  {{- if or $external.endpoints $external.tlsSecret $external.user $external.passwordSecret $external.namespace -}}
  {{- fail "externalEtcd is set, but the chart's own etcd is on: set etcd.enabled=false" -}}
  {{- end -}}
  {{- if ne (empty .serverSecret) (empty .clientSecret) -}}
  {{- fail "etcd.serverSecret and etcd.clientSecret go together: set both, or neither" -}}
  {{- end -}}
  {{- if lt (include "jobcluster.bytes" .storage.size | int64) (include "jobcluster.bytes" .quota | mul 2 | add 1073741824) -}}
  {{- fail (printf "etcd.storage.size (%s) must be at least twice etcd.quota (%s) plus 1Gi: defragmenting makes a second copy" .storage.size .quota) -}}
  {{- end -}}
  {{- $members := int .members -}}
  {{- with lookup "apps/v1" "StatefulSet" $.Release.Namespace (printf "%s-etcd" $name) -}}
    {{- $installed := dig "metadata" "annotations" "jobcluster/members" $members . | int -}}
    {{- if ne $installed $members -}}
    {{- fail (printf "etcd.members cannot change from %d to %d: etcd fixes its membership when it first starts" $installed $members) -}}
    {{- end -}}
  {{- end -}}
{{- else -}}
  {{- if not $external.endpoints -}}
  {{- fail "with etcd.enabled=false, externalEtcd.endpoints must list at least one HOST:PORT" -}}
  {{- end -}}
  {{- if ne (empty $external.user) (empty $external.passwordSecret) -}}
  {{- fail "externalEtcd.user and externalEtcd.passwordSecret go together: set both, or neither" -}}
  {{- end -}}
  {{- if and $.Values.networkPolicy.enabled $.Values.networkPolicy.restrictEgress (not $.Values.networkPolicy.egress) -}}
  {{- fail "networkPolicy.restrictEgress would cut the nodes off from the external etcd: add a rule to networkPolicy.egress" -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- with .Values.tls -}}
  {{- if and (not .enabled) (or .existingSecret .requireClientCertificate) -}}
  {{- fail "tls.existingSecret and tls.requireClientCertificate need tls.enabled=true" -}}
  {{- end -}}
  {{- if and .requireClientCertificate (not .existingSecret) -}}
  {{- fail "tls.requireClientCertificate needs tls.existingSecret: a generated authority cannot issue more certificates" -}}
  {{- end -}}
  {{- if and (not .enabled) (ne $.Values.service.type "ClusterIP") -}}
  {{- fail (printf "service.type=%s would send tokens out of the cluster in the clear: set tls.enabled=true" $.Values.service.type) -}}
  {{- end -}}
{{- end -}}

{{- $overridesGrace := false -}}
{{- range .Values.node.extraArgs }}{{ $overridesGrace = or $overridesGrace (hasPrefix "--grace" .) }}{{ end -}}
{{- range .Values.extraEnv }}{{ $overridesGrace = or $overridesGrace (eq (toString .name) "JOBCLUSTER_GRACE") }}{{ end -}}
{{- if $overridesGrace -}}
{{- fail "set the grace with node.graceSeconds, which also gives the pod the time to stop" -}}
{{- end -}}

{{- with .Values.autoscaling -}}
  {{- if and .enabled (not .prometheusUrl) -}}
  {{- fail "autoscaling needs autoscaling.prometheusUrl, the Prometheus that scrapes the nodes" -}}
  {{- end -}}
  {{- if and .enabled (gt (int .minReplicas) (int .maxReplicas)) -}}
  {{- fail "autoscaling.minReplicas must not be above autoscaling.maxReplicas" -}}
  {{- end -}}
{{- end -}}
