"""The doors of federated rounds: the leader's routes for devices, and the partner's service."""
