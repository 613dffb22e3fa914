"""Draws from, and integrals of, univariate densities that are known up to a constant.

| layer | files |
|---|---|
| the target | `arguments`, `target`, `tangent`, `support`, `faults` |
| work outside the host | `plain`, `numpy_backend` |
| where its mass lies | `search`, `extent` |
| whether it is fit to use | `concavity`, `overflow`, `inspection` |
| rejection | `hull`, `lanes`, `tangent_set`, `boxes`, `ars`, `results` |
| ARMS | `mesh`, `arms` |
| quadrature | `panels`, `motion`, `integrals` |
| `LogConcave` | `members`, `batched` |

A lane is one target of a batch. Lanes lie on the last axis of every array, and move in lock step.
"""
