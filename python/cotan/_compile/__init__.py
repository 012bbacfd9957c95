"""The Python side of graph mode. The graph itself, and all that is done to it, is C.

`function` traces a call and caches it. `calls` decides how each callee runs: the user's functions
are found by `source` and changed by `rewrite`, so that their reads, writes, operators and control
flow go through `runtime`. `reads` turns what they read into guards, `writes` undoes and repeats
what they change, and `frame` and `regions` put conditions on tensors into the graph.

A first call has a few milliseconds, so what straight-line code does not need is imported late.
"""
