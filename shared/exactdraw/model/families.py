"""The families of distributions about which the samplers know more than their density."""

from enum import Enum
from typing import Any


class Family(Enum):
    """A host's class belongs to a family only by its exact type: a subclass may differ in any way.

    Each value holds the names of the hosts' classes, and then those of the parameters.
    """

    NORMAL = "Normal", "loc scale"
    LOG_NORMAL = "LogNormal", "loc scale"
    STUDENT_T = "StudentT", "loc scale"
    CAUCHY = "Cauchy", "loc scale"
    LAPLACE = "Laplace", "loc scale"
    LOGISTIC = "Logistic", "loc scale"
    GUMBEL = "Gumbel", "loc scale"
    GAMMA = "Gamma Chi2", "concentration rate"
    INVERSE_GAMMA = "InverseGamma", "concentration rate"
    EXPONENTIAL = "Exponential", "rate"
    HALF = "HalfNormal HalfCauchy", "scale"
    BETA = "Beta", "concentration1 concentration0"
    UNIFORM = "Uniform", "low high"
    DIRICHLET = "Dirichlet", "concentration"
    VON_MISES = "VonMises", ""
    POISSON = "Poisson", "rate"
    BERNOULLI = "Bernoulli BernoulliProbs BernoulliLogits", "probs logits"
    BINOMIAL = "Binomial BinomialProbs BinomialLogits", "probs total_count"
    CATEGORICAL = "Categorical CategoricalProbs CategoricalLogits", "probs"
    MULTINOMIAL = "Multinomial MultinomialProbs MultinomialLogits", "probs"
    DELTA = "Delta", "v"

    @property
    def parameters(self) -> list[str]:
        return self.value[1].split()


def families_by_type(*modules: Any) -> dict[type, Family]:
    """The family of each class in a host's `modules` of distributions."""
    return {
        found: family
        for family in Family
        for name in family.value[0].split()
        for module in modules
        if isinstance(found := getattr(module, name, None), type)
    }
