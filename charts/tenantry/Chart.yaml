apiVersion: v2
name: tenantry
description: An operator that hands out tenant Kubernetes clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
annotations:
  artifacthub.io/license: Apache-2.0
