"""Each queue's tasks, and a producer that the harness steers. Rivals run in their own environments."""
