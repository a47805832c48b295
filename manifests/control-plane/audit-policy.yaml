# Who has used the tenant, and when. Its controllers, its pods and probes are no users.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    userGroups: ["system:serviceaccounts", "system:nodes", "system:unauthenticated"]
  - level: None
    users: ["system:apiserver", "system:kube-controller-manager", "system:coredns"]
  - level: None
    nonResourceURLs: ["/healthz*", "/livez*", "/readyz*", "/metrics*"]
  - level: Metadata
