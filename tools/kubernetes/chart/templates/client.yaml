{{- $own := .Values.client }}
{{- if $own.enabled }}
{{- $fuse := eq $own.nodes "fuse" }}
{{- $rdma := .Values.rdma }}
{{- $it := dict "top" . "role" "client" "own" $own "hostPID" $fuse "nodeLabels" dict
  "capabilities" (ternary (list "IPC_LOCK") list $rdma.enabled) "privileged" $fuse }}
{{- include "fargpu.daemonSet" $it }}
      containers:
        - {{- include "fargpu.container" $it | nindent 10 }}
          command: [fargpu-device-plugin]
          args:
            - --name=$(NODE_NAME)
            - --hosts=/etc/fargpu-hosts
            - --state={{ $own.folder }}
            - --resource={{ $own.resource }}
            - --nodes={{ $own.nodes }}
            - --transport={{ ternary (ternary "rdma" "auto" $rdma.required) "tcp" $rdma.enabled }}
            - --metrics=0.0.0.0:{{ $own.metricsPort }}
            {{- with $own.slice }}
            - --slice={{ . }}
            {{- end }}
            {{- if .Values.cleartext }}
            - --cleartext
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- with $own.env }}{{ include "fargpu.env" . | trim | nindent 12 }}{{ end }}
          ports:
            - {name: metrics, containerPort: {{ $own.metricsPort }}}
          volumeMounts:
            - {name: hosts, mountPath: /etc/fargpu-hosts, readOnly: true}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            # At the node's own path, since the kubelet is told to mount what lies in it.
            - {name: state, mountPath: {{ quote $own.folder }}, mountPropagation: {{ ternary "Bidirectional" "None" $fuse }}}
      volumes:
        - {name: hosts, secret: {secretName: {{ quote $own.secret }}, optional: true, defaultMode: 256}}
        # The kubelet's --root-dir does not move this one.
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        - {name: pod-resources, hostPath: {path: {{ printf "%s/pod-resources" $own.kubeletRoot | quote }}, type: Directory}}
        - {name: state, hostPath: {path: {{ quote $own.folder }}, type: DirectoryOrCreate}}
{{- end }}
