"""The ways in: HTTP, the Postgres protocol, the console, the shell, and federated rounds."""
