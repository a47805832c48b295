{{- if and (gt (int .Values.replicas) 1) (not .Values.leaderElect) }}
{{- fail "more than one replica needs leaderElect: true" }}
{{- end }}
{{- $lease := include "tenantry.milliseconds" .Values.leaderElectLeaseDuration | int }}
{{- $deadline := include "tenantry.milliseconds" .Values.leaderElectRenewDeadline | int }}
{{- $retry := include "tenantry.milliseconds" .Values.leaderElectRetryPeriod | int }}
{{- if or (le $lease $deadline) (le (mul 5 $deadline) (mul 6 $retry)) }}
{{- fail "leaderElectLeaseDuration must exceed leaderElectRenewDeadline, and that 1.2 times leaderElectRetryPeriod" }}
{{- end }}
{{- $settings := pick .Values "provisioner" "provisionerTimeout" "stateDir" "snapshotUrl" "snapshotRetention" "snapshotCheckPeriod" "httpAddress" "httpPort" "syncerPort" "leaderElect" "leaderElectLeaseDuration" "leaderElectRenewDeadline" "leaderElectRetryPeriod" "installCrds" "crdTimeout" "apiServerTimeout" "drainTimeout" "workers" "controllerStartInterval" "minResyncPeriod" "logFormat" "logLevel" }}
{{- $image := printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- if and .Values.snapshotUrl (not (hasPrefix "s3://" .Values.snapshotUrl)) (not .Values.snapshots.volume) }}
{{- fail "a folder as snapshotUrl needs snapshots.volume, which is mounted at /snapshots" }}
{{- end }}
{{- $_ := set $settings "helperImage" (.Values.helperImage | default $image) }}
{{- $_ := set $settings "namespace" (include "tenantry.namespace" .) }}
{{- $_ := set $settings "syncerService" (include "tenantry.syncerService" .) }}
{{- $_ := set $settings "controllers" (include "tenantry.controllers" .) }}
{{- $_ := set $settings "stackNamespaces" (.Values.stackNamespaces | join ",") }}
{{- $_ := set $settings "stackKindsRole" (include "tenantry.stackKindsRole" .) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "tenantry.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    {{- /* Without an election, the old pod has to go before the new one comes. */}}
    rollingUpdate: {maxSurge: {{ ternary 1 0 .Values.leaderElect }}, maxUnavailable: {{ ternary 0 1 .Values.leaderElect }}}
  selector:
    matchLabels:
      {{- include "tenantry.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tenantry.labels" . | fromYaml | mergeOverwrite (deepCopy .Values.podLabels) (dict "tenantry.dev/answers-tenants" "true") | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "tenantry.name" . }}
      # A Service named tenantry would add variables that look like the operator's settings.
      enableServiceLinks: false
      # Only a replica with open streams takes this long, and it gives up its shares first.
      terminationGracePeriodSeconds: {{ add 30 (div (include "tenantry.milliseconds" (.Values.drainTimeout | default "5m") | int) 1000) }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "tenantry.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ $image | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            {{- range $name, $value := $settings }}
            - {{ printf "--%s=%v" (kebabcase $name) $value | quote }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.httpPort }}}
            - {name: syncer, containerPort: {{ .Values.syncerPort }}}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            # No other pod comes in its place meanwhile, so it does not wait for streams.
            terminationGracePeriodSeconds: 30
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.snapshots.volume }}
            - {name: snapshots, mountPath: /snapshots}
            {{- end }}
      volumes:
        {{- with .Values.snapshots.volume }}
        - {{ merge (dict "name" "snapshots") . | toJson }}
        {{- end }}
        # In memory, since a tenant's client key passes through it on its way to the TLS library.
        - name: tmp
          emptyDir: {medium: Memory}
