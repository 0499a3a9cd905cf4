"""The record of each node's failures and repairs.

`node.py` has one node's record and its stored form, `planned.py` says what is no failure, and
`history.py` applies Flux's events to all nodes. None of them does I/O. `keeper.py` feeds the
history, `parts.py` stores it, and `answers.py` tells of it.
"""
