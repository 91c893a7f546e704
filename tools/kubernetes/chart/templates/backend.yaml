{{- $own := .Values.backend }}
{{- if $own.enabled }}
{{- $nvidia := eq $own.driver "nvidia" }}
{{- $capabilities := list "SETUID" "SETGID" "CHOWN" "DAC_OVERRIDE" "KILL" }}
{{- if $own.sharedMemory }}{{ $capabilities = append $capabilities "SYS_ADMIN" }}{{ end }}
{{- $env := dict "FARGPU_HOME" "/var/lib/fargpu-host" }}
{{- if $nvidia }}
{{- $_ := set $env "NVIDIA_DRIVER_CAPABILITIES" "compute,utility" }}
{{- /* Where NVIDIA's device plugin is asked for the GPUs, it says which. */}}
{{- if not (dig "limits" "nvidia.com/gpu" "" $own.resources) }}{{ $_ := set $env "NVIDIA_VISIBLE_DEVICES" "all" }}{{ end }}
{{- end }}
{{- $it := dict "top" . "role" "backend" "own" $own "hostPID" $own.hostPID "nodeLabels" (dict "fargpu.dev/host" "true")
  "capabilities" $capabilities "privileged" false }}
{{- include "fargpu.daemonSet" $it }}
      terminationGracePeriodSeconds: {{ int $own.drainSeconds }}
      {{- if and $nvidia $own.runtimeClassName }}
      runtimeClassName: {{ quote $own.runtimeClassName }}
      {{- end }}
      containers:
        - {{- include "fargpu.container" $it | nindent 10 }}
          command: [fargpu, serve]
          args:
            - --driver={{ $own.driver }}
            - --listen=0.0.0.0:{{ $own.port }}
            - --metrics=0.0.0.0:{{ $own.metricsPort }}
            - --lease={{ $own.lease }}
            {{- if .Values.cleartext }}
            - --allow-cleartext
            {{- end }}
            {{- range $own.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{- include "fargpu.env" (mergeOverwrite $env $own.env) | trim | nindent 12 }}
          ports:
            - {name: fargpu, containerPort: {{ $own.port }}, hostPort: {{ $own.port }}}
            - {name: metrics, containerPort: {{ $own.metricsPort }}}
          volumeMounts:
            - {name: home, mountPath: /var/lib/fargpu-host}
      volumes:
        - {name: home, hostPath: {path: {{ quote $own.folder }}, type: DirectoryOrCreate}}
{{- end }}
