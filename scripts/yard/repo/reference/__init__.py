"""JSON Schemas and the tables in the docs, generated from the models."""
