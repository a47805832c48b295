"""CRDs, control-plane templates and examples, installed with the package."""
