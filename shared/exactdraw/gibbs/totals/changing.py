"""The part of a model's density that can change while some sums stay the same."""

import numpy as np
from scipy.sparse import csr_array

from exactdraw.gibbs.totals.lattice import fingerprints, whole_rows
from exactdraw.model.elements import Elements
from exactdraw.model.model import Term
from exactdraw.model.ties import Tie, Ties
from exactdraw.tracing import graph
from exactdraw.tracing.dependence import Incidence, selection


def terms(
    ties: Ties, elements: Elements, sums: csr_array, tied: np.ndarray
) -> dict[Term, Incidence]:
    """The terms and their incidences, for moves of the `tied` elements that keep the `sums`."""
    model = ties.model
    if model.opaque:
        return elements.incidence
    columns = np.concatenate(
        [np.arange(ties.elements.size)[ties.elements.slices[name]] for name in elements.names]
    )[tied]
    kept = np.append(fingerprints(sums), 0)

    def is_kept(tie: Tie) -> bool:
        rows, are_whole = whole_rows(tie.weights[:, columns])
        return bool(are_whole.all() and np.isin(fingerprints(rows), kept).all())

    steady = {tie.node for tie in ties.soft if is_kept(tie)}
    found: dict[Term, Incidence] = {}
    masses: dict[str, Term] = {}
    for term, incidence in elements.incidence.items():
        name = term.site
        if not ties.is_own_density(term):
            sources = graph.downstream(
                [term.node],
                elements.names,
                lambda node: () if node in steady else graph.linked(node),
            )
            if any(node.run is None and node not in steady for node in sources):
                found[term] = incidence
        elif (
            name in elements.names
            # A parent that moves changes the normaliser. One that is integrated out took a part.
            and model.parents(name) <= model.sites.keys() - set(elements.names)
            and any(tie.site == name for tie in ties.hard)
            and all(is_kept(tie) for tie in ties.hard if tie.site == name)
        ):
            masses.setdefault(name, Term(ties.log_masses(name), name))
        else:
            found[term] = incidence
    for name, term in masses.items():
        own = np.arange(elements.size)[elements.slices[name]]
        found[term] = selection(model.active(name), own, (term.node.size, elements.size))
    return found
