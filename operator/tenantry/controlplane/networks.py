"""The ranges that a policy leaves out when it allows public addresses."""

import ipaddress

# Where nodes, other tenants' pods and a cloud's metadata service are.
INSIDE = [
    ipaddress.ip_network(network)
    for network in (
        *("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "169.254.0.0/16"),
        *("fc00::/7", "fe80::/10"),
    )
]
