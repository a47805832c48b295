"""The embedded cluster: a real control plane and the operator, in one folder, with no root."""
