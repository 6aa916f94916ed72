"""The durable record of what each answer cost, and who asked."""

from gateway.ledger.database import LedgerUnavailable
from gateway.ledger.ledger import Ledger

__all__ = ["Ledger", "LedgerUnavailable"]
