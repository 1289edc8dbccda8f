"""Tools for gpuyard's developers. None of them is in the wheel."""
