"""Install, find and supervise etcd, Kubernetes' programs and helm."""
