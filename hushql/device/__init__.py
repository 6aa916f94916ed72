"""The device's side of a federated round. docs/owners/federated.md describes it.

with Device(url, token, partner_key=KEY, state="state.db", epsilon=5, tables={"usage": ["os"]}) as device:
    device.contribute({"usage": [{"os": "linux"}]})

The aggregators import the field, the round's config and the layout of a report from here too.
"""

from hushql.extras import optional_imports

with optional_imports("hushql.device", "device"):
    from hushql.device.client import Device, Outcome

__all__ = ["Device", "Outcome"]
