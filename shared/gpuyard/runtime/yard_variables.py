"""What `yard` tells a program, through environment variables."""

JUDGED_OUTPUTS = "GPUYARD_JUDGED_OUTPUTS"
"""The variable that names a JSON file of outputs by project. A program only compares them with those that it reads."""
NO_DEBUG_LOG = "GPUYARD_NO_DEBUG_LOG"
"""Set when nobody will read debug messages."""
JUDGED_ELSEWHERE = "GPUYARD_JUDGED_ELSEWHERE"
"""Set when whoever runs the program applies the gate and the rules, so that the program doesn't too."""
