"""How several replicas divide the work: what the Lease says, and what follows from that."""
