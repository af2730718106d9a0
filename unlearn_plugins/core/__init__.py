"""The contracts that plugins implement, and their registry."""
