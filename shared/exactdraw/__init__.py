"""The maths of exactdraw, written once for both hosts.

Programs import `exactdraw_numpyro` or `exactdraw_pyro`. The only public module here is
`exactdraw.plot`.
"""
