"""Integer vectors that leave some weighted sums as they are: the kernel lattice of a matrix."""

from collections import defaultdict

import numpy as np
from scipy.sparse import csr_array, diags_array

from exactdraw.tracing.dependence import selection

# Weights count as whole multiples of a unit if they are that to within the rounding of float32.
_ROUNDING = 4e-7
_LARGEST_MULTIPLE = 2**16
_MULTIPLIERS = (*range(1, 13), 100, 1000)
# Elimination and reduction stop after this many operations on entries.
_MOST_WORK = 2**24
_MOST_REDUCTIONS = 100


def whole_rows(weights: csr_array) -> tuple[csr_array, np.ndarray]:
    """Each row scaled to coprime integers that start with a positive one, and which rows can be.

    The others are left empty.
    """
    weights = weights.sorted_indices()
    widths = np.diff(weights.indptr)
    starts = weights.indptr[:-1][widths > 0]
    row = np.repeat(np.arange(len(starts)), widths[widths > 0])
    whole = np.zeros(weights.nnz, np.int64)
    is_done = np.zeros(len(starts), bool)
    smallest = np.minimum.reduceat(np.abs(weights.data), starts)[row]
    for unit in (1.0, smallest):
        for multiplier in _MULTIPLIERS:
            if is_done.all():
                break
            scaled = weights.data / unit * multiplier
            error = np.abs(scaled - np.round(scaled))
            is_near = (error <= _ROUNDING * np.abs(scaled)) & (np.abs(scaled) < _LARGEST_MULTIPLE)
            is_exact = (error == 0) & (np.abs(scaled) < 2**23)
            fits = ~is_done & np.logical_and.reduceat(is_near | is_exact, starts)
            whole[fits[row]] = np.round(scaled[fits[row]])
            is_done |= fits
    divisor = np.abs(np.gcd.reduceat(whole, starts)) * np.sign(whole[starts])
    whole //= np.where(is_done, divisor, 1)[row]
    found = csr_array((whole, weights.indices, weights.indptr), shape=weights.shape)
    found.eliminate_zeros()
    return found, np.diff(found.indptr) == widths


def fingerprints(rows: csr_array) -> np.ndarray:
    """A number for each row of integers, which is equal for equal rows and odd in the row."""
    return rows @ np.random.default_rng(0).integers(2**62, size=rows.shape[1])


def kernel_basis(matrix: csr_array) -> csr_array | None:
    """Short rows whose integer combinations are all x with `matrix @ x == 0`; None if too costly.

    Euclid's algorithm on the columns clears one row after another, as for the Hermite normal form
    (Cohen 1993, "A Course in Computational Algebraic Number Theory", section 2.4).
    """
    height, width = matrix.shape
    by_column = matrix.tocsc()
    # Below the matrix, each column records the combination that it has become.
    columns = {
        j: dict(zip(by_column.indices[a:b].tolist(), by_column.data[a:b].tolist(), strict=True))
        | {height + j: 1}
        for j, (a, b) in enumerate(zip(by_column.indptr, by_column.indptr[1:], strict=False))
    }
    users = defaultdict(set)
    for j, column in columns.items():
        for i in column:
            users[i].add(j)
    work = 0
    for i in range(height):
        while using := [j for j in sorted(users[i]) if i in columns.get(j, ())]:
            pivot = min(using, key=lambda j: (abs(columns[j][i]), len(columns[j])))
            using.remove(pivot)
            if not using:
                del columns[pivot]
            for j in using:
                _subtract(columns[j], columns[pivot], round(columns[j][i] / columns[pivot][i]))
                for k in columns[pivot]:
                    users[k].add(j)
                work += len(columns[pivot])
            if work > _MOST_WORK:
                return None
    entries = [(k, i - height, x) for k, c in enumerate(columns.values()) for i, x in c.items()]
    if any(abs(x) >= 2**24 for *_, x in entries):
        return None
    rows, places, values = np.array(entries, np.int64).reshape(-1, 3).T
    return _reduced(csr_array((values, (rows, places)), shape=(len(columns), width)))


def _subtract(column: dict[int, int], pivot: dict[int, int], times: int) -> None:
    for i, x in pivot.items():
        column[i] = column.get(i, 0) - times * x
        if not column[i]:
            del column[i]


def _reduced(basis: csr_array) -> csr_array:
    """The basis after each row has been shortened by multiples of shorter ones, as Gauss did."""
    count = basis.shape[0]
    for _ in range(_MOST_REDUCTIONS if count else 0):
        if np.sum(np.bincount(basis.indices).astype(float) ** 2) > _MOST_WORK:
            break
        gram = (basis @ basis.T).astype(float)
        norms = gram.diagonal()
        rank = np.argsort(np.argsort(norms, kind="stable"))
        pairs = gram.tocoo()
        times = np.round(pairs.data / norms[pairs.col])
        gain = times * (2 * pairs.data - times * norms[pairs.col])
        # Taking only earlier rows from later ones keeps the lattice, even all at once.
        (useful,) = np.nonzero((gain > 0) & (rank[pairs.col] < rank[pairs.row]))
        if not len(useful):
            break
        useful = useful[np.argsort(-gain[useful], kind="stable")]
        best = useful[np.unique(pairs.row[useful], return_index=True)[1]]
        partners = selection(pairs.row[best], pairs.col[best], (count, count))
        multiples = np.bincount(pairs.row[best], times[best], count).astype(np.int64)
        basis = csr_array(basis - scaled_rows(partners @ basis, multiples))
    return basis


def scaled_rows(matrix: csr_array, factors: np.ndarray) -> csr_array:
    """Each row of integers times its factor."""
    found = csr_array(diags_array(factors, dtype=np.int64) @ matrix)
    found.eliminate_zeros()
    return found
