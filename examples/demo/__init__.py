"""`make demo`: three nodes fulfil the orders of a shop, and one is killed on the way."""
