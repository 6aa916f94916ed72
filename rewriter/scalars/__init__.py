"""Typed scalar functions that raise on no input.

An error on one person's row would reveal that the row exists. So each function guards its own arguments,
exact arithmetic widens until it cannot overflow, dates stay within years 1 to 9999, and text stops growing at
a fixed length. Where SQL would fail, the value is NULL.
"""
