# In place of the webhooks that virt-operator serves. What only the operator reads is checked by the
# operator; these are the fields that the components would act on at once. It outlasts the chart, as
# they do.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tenantry-kubevirt
  annotations: {helm.sh/resource-policy: keep}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [kubevirt.io]
        apiVersions: ["*"]
        resources: [kubevirts]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    # So that a finalizer can be added to, or taken from, an object that is older than these rules.
    - name: not-only-metadata
      expression: request.operation != 'UPDATE' || object.?spec != oldObject.?spec
  variables:
    - name: configuration
      expression: "object == null ? {} : object.?spec.?configuration.orValue({})"
    - name: gatesOn
      expression: variables.configuration.?developerConfiguration.?featureGates.orValue([])
    - name: gatesOff
      expression: variables.configuration.?developerConfiguration.?disabledFeatureGates.orValue([])
    - name: ciphers
      expression: variables.configuration.?tlsConfiguration.?ciphers.orValue([])
    - name: ratio
      expression: string(variables.configuration.?additionalGuestMemoryOverheadRatio.orValue('1'))
    - name: developer
      expression: variables.configuration.?developerConfiguration.orValue({})
    - name: spec
      expression: "object == null ? {} : object.?spec.orValue({})"
    - name: selfSigned
      expression: variables.spec.?certificateRotateStrategy.?selfSigned.orValue({})
    - name: durations
      expression: >-
        [variables.selfSigned.?caRotateInterval, variables.selfSigned.?caOverlapInterval,
        variables.selfSigned.?certRotateInterval,
        variables.selfSigned.?ca.?duration, variables.selfSigned.?ca.?renewBefore,
        variables.selfSigned.?server.?duration, variables.selfSigned.?server.?renewBefore,
        variables.spec.?workloadUpdateStrategy.?batchEvictionInterval]
    - name: verbosity
      expression: variables.developer.?logVerbosity.orValue({})
    # A version that the spec does not name is checked by the operator.
    - name: isBefore19
      expression: variables.spec.?imageTag.orValue('').matches('^v?1[.][0-8][.]')
  validations:
    - expression: >-
        request.operation != 'DELETE'
        || !(request.?options.?propagationPolicy.orValue('') == 'Orphan'
        || request.?options.?orphanDependents.orValue(false))
      reason: Forbidden
      message: >-
        deleting a KubeVirt uninstalls it, with its virtual machines, so it cannot leave them as orphans
    - expression: >-
        request.operation != 'DELETE'
        || oldObject.?spec.?uninstallStrategy.orValue('') in ['', 'RemoveWorkloads']
        || !oldObject.metadata.?annotations[?'tenantry.dev/has-workloads'].hasValue()
      reason: Forbidden
      message: >-
        spec.uninstallStrategy blocks this while virtual machines exist: delete them first, or set
        it to RemoveWorkloads
    - expression: >-
        request.operation != 'CREATE'
        || authorizer.group('kubevirt.io').resource('kubevirts').check('create').allowed()
      reason: Forbidden
      message: >-
        a KubeVirt runs privileged pods on every node, so creating one takes that right in all
        namespaces
    # The CRD admits what the next five refuse, but no component could decode the KubeVirt.
    - expression: >-
        variables.durations.all(given, given.orValue('0')
        .matches('^[-+]?(0|(([0-9]+[.]?[0-9]*|[.][0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$'))
      message: >-
        workloadUpdateStrategy.batchEvictionInterval and the times under
        certificateRotateStrategy.selfSigned must be durations such as 90s, 10m or 48h
    - expression: >-
        [variables.spec.?infra.?replicas, variables.spec.?workloads.?replicas]
        .all(n, n.orValue(0) >= 0 && n.orValue(0) <= 255)
      message: infra.replicas and workloads.replicas must be between 0 and 255
    - expression: >-
        [variables.configuration.?liveUpdateConfiguration.?maxCpuSockets,
        variables.configuration.?liveUpdateConfiguration.?maxHotplugRatio,
        variables.configuration.?memBalloonStatsPeriod,
        variables.configuration.?migrations.?parallelMigrationsPerCluster,
        variables.configuration.?migrations.?parallelOutboundMigrationsPerNode]
        .all(n, n.orValue(0) >= 0 && n.orValue(0) <= 4294967295)
      message: >-
        under configuration, liveUpdateConfiguration.maxCpuSockets and maxHotplugRatio,
        memBalloonStatsPeriod, and migrations.parallelMigrationsPerCluster and
        parallelOutboundMigrationsPerNode must be between 0 and 4294967295
    - expression: variables.developer.?minimumReservePVCBytes.orValue(0) >= 0
      message: configuration.developerConfiguration.minimumReservePVCBytes must not be negative
    - expression: >-
        variables.verbosity.all(name, name == 'nodeVerbosity'
        ? variables.verbosity[name].all(node, variables.verbosity[name][node] >= 0)
        : variables.verbosity[name] >= 0)
      message: configuration.developerConfiguration.logVerbosity must not be negative
    - expression: >-
        !variables.isBefore19 || variables.configuration.?confidentialCompute.orValue(null) == null
      message: configuration.confidentialCompute needs KubeVirt 1.9, and imageTag is older
    - expression: >-
        !variables.isBefore19 || !variables.configuration.?migrations.?maxDowntimeMs.hasValue()
      message: configuration.migrations.maxDowntimeMs needs KubeVirt 1.9, and imageTag is older
    - expression: >-
        !variables.isBefore19
        || variables.configuration.?persistentReservationConfiguration.orValue(null) == null
      message: >-
        configuration.persistentReservationConfiguration needs KubeVirt 1.9, and imageTag is older
    - expression: "!variables.gatesOn.exists(gate, gate in variables.gatesOff)"
      message: a feature gate is both in featureGates and in disabledFeatureGates
    - expression: >-
        variables.ratio == ''
        || variables.ratio.matches('^[0-9]+([.][0-9]*)?$') && double(variables.ratio) >= 1.0
      message: configuration.additionalGuestMemoryOverheadRatio must be a number of at least 1
    - expression: >-
        size(variables.ciphers) == 0
        || !(variables.configuration.tlsConfiguration.?minTLSVersion.orValue('') in ['', 'VersionTLS13'])
      message: configuration.tlsConfiguration.ciphers needs a minTLSVersion below VersionTLS13
    # The suites that Go knows.
    - expression: >-
        variables.ciphers.all(cipher, cipher.matches('^TLS_('
        + 'AES_128_GCM_SHA256|AES_256_GCM_SHA384|CHACHA20_POLY1305_SHA256'
        + '|(RSA|ECDHE_RSA|ECDHE_ECDSA)_WITH_(RC4_128_SHA|AES_(128|256)_CBC_SHA|AES_128_(CBC|GCM)_SHA256|AES_256_GCM_SHA384)'
        + '|(RSA|ECDHE_RSA)_WITH_3DES_EDE_CBC_SHA|ECDHE_(RSA|ECDSA)_WITH_CHACHA20_POLY1305_SHA256)$'))
      message: configuration.tlsConfiguration.ciphers names an unknown cipher suite
    - expression: >-
        variables.configuration.?seccompConfiguration.?virtualMachineInstanceProfile.optMap(profile,
        has(profile.customProfile) && !(has(profile.customProfile.localhostProfile)
        && profile.customProfile.?runtimeDefaultProfile.orValue(false))).orValue(true)
      message: >-
        configuration.seccompConfiguration.virtualMachineInstanceProfile needs a customProfile with
        either localhostProfile or runtimeDefaultProfile
    - expression: >-
        variables.configuration.?virtTemplateDeployment.orValue(null) == null
        || variables.configuration.virtTemplateDeployment.?enabled.orValue(false) != true
        || 'Template' in variables.gatesOn
        || !variables.isBefore19 && !('Template' in variables.gatesOff)
      message: configuration.virtTemplateDeployment.enabled needs the feature gate Template
    - expression: >-
        variables.configuration.?roleAggregationStrategy.orValue('') != 'Manual'
        || 'OptOutRoleAggregation' in variables.gatesOn
        || !variables.isBefore19 && !('OptOutRoleAggregation' in variables.gatesOff)
      message: configuration.roleAggregationStrategy Manual needs the feature gate OptOutRoleAggregation
    - expression: >-
        request.operation != 'UPDATE' || 'MigrationStallDetection' in variables.gatesOn
        || !variables.configuration.?migrations.?maxDowntimeMs.hasValue()
        || variables.configuration.migrations.maxDowntimeMs
        == oldObject.?spec.?configuration.?migrations.?maxDowntimeMs.orValue(-1)
      message: configuration.migrations.maxDowntimeMs needs the feature gate MigrationStallDetection
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tenantry-kubevirt
  annotations: {helm.sh/resource-policy: keep}
spec:
  policyName: tenantry-kubevirt
  validationActions: [Deny]
