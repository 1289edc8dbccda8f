"""Reads each thing that has several forms, such as a container or an IAM statement, in one way for all rules."""
