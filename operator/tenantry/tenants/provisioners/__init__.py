"""What runs a control plane. The entry point group `tenantry.provisioners` lists the choices."""

from tenantry.tenants.provisioners.protocol import ControlPlane, Layout, Provisioner

__all__ = ["ControlPlane", "Layout", "Provisioner"]
