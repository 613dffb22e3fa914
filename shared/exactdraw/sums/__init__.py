"""Counts given bounds on their sum, and single counts given bounds of their own.

`truncated_sum` and `truncated_count` hold the members, as functions of a backend and a `Law`.
"""
