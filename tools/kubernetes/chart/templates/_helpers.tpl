{{/* Each takes a dict: `top` is the chart's context, `role` is backend or client, and `own` that role's values. */}}

{{- define "fargpu.selector" -}}
app.kubernetes.io/name: fargpu
app.kubernetes.io/instance: {{ .top.Release.Name | quote }}
{{- with .role }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "fargpu.labels" -}}
{{ include "fargpu.selector" . }}
app.kubernetes.io/version: {{ .top.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .top.Release.Service }}
{{- end }}

{{/* A DaemonSet, as far as what its two kinds of pod share. `hostPID` and `nodeLabels` say where they differ. */}}
{{- define "fargpu.daemonSet" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .top.Release.Name }}-{{ .role }}
  namespace: {{ .top.Release.Namespace | quote }}
  labels: {{- include "fargpu.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "fargpu.selector" . | nindent 6 }}
  updateStrategy: {{ toJson .own.updateStrategy }}
  template:
    metadata:
      labels: {{- include "fargpu.labels" . | nindent 8 }}
    spec:
      nodeSelector: {{ toJson (merge (dict "kubernetes.io/os" "linux") .nodeLabels .own.nodeSelector) }}
      tolerations: {{ toJson .own.tolerations }}
      priorityClassName: {{ .own.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .top.Values.image.pullSecrets }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- /* Either way fargpu is not process 1, which ignores the signals that it does not catch. */}}
      {{ ternary "hostPID" "shareProcessNamespace" .hostPID }}: true
      {{- if .top.Values.rdma.enabled }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
{{- end }}

{{/* What the two containers share. `capabilities` and `privileged` say what each needs. */}}
{{- define "fargpu.container" -}}
{{- $image := .top.Values.image }}
{{- $rdma := .top.Values.rdma }}
{{- $resources := deepCopy .own.resources }}
{{- if and $rdma.enabled $rdma.resource }}
{{- $resources = merge $resources (dict "limits" (dict $rdma.resource 1)) }}
{{- end -}}
name: {{ .role }}
image: {{ printf "%s:%s" $image.repository (default .top.Chart.AppVersion $image.tag) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{ toJson $resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  runAsUser: 0
  runAsGroup: 0
  readOnlyRootFilesystem: true
  {{- if or .privileged (and $rdma.enabled (not $rdma.resource)) }}
  privileged: true
  {{- else }}
  capabilities: {drop: [ALL], add: {{ toJson .capabilities }}}
  seccompProfile: {{ toJson .own.seccompProfile }}
  {{- if has "SYS_ADMIN" .capabilities }}
  appArmorProfile: {type: Unconfined} # The runtimes' own profile forbids mounts.
  {{- else }}
  allowPrivilegeEscalation: false
  {{- end }}
  {{- end }}
# A restart ends programs' sessions, so only a long silence brings one.
startupProbe:
  httpGet: {path: /metrics, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 90
livenessProbe:
  httpGet: {path: /metrics, port: metrics}
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: 4
readinessProbe:
  httpGet: {path: /health, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{- define "fargpu.env" -}}
{{- range $name, $value := . }}
- {name: {{ quote $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
