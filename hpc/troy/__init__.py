"""TROY's descriptions: an application becomes a workload, a workload becomes units, and an overlay becomes pilots."""
