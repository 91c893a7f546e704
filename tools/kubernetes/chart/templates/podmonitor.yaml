{{- if .Values.podMonitor.enabled }}
{{- $it := dict "top" . }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson (merge (include "fargpu.labels" $it | fromYaml) .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "fargpu.selector" $it | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      # The labels namespace, pod and container name the GPU's user, and not the pod that is scraped.
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
