"""Run and revival directories, their schemas and their migration."""
