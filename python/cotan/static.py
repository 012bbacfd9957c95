"""Building a graph by hand, and running it on NumPy arrays.

Inside ``program_guard``, ops are added to a program instead of being run::

    program = ct.static.Program()
    with ct.static.program_guard(program):
        y = ct.static.data("x", [5, 6]).logsumexp(1)
    (out,) = ct.static.Executor("cpu").run(program, feed={"x": array}, fetch_list=[y])
"""

from cotan._static import Executor, Program, data, program_guard

__all__ = ["Executor", "Program", "data", "program_guard"]
