"""Random numbers. The functions are the methods of one default Generator."""

from secant.random.generator import Generator
from secant.random.numpy_names import default_generator, default_rng, rand, randint, randn, random, standard_normal

__all__ = [
    "Generator",
    "bernoulli",
    "beta",
    "binomial",
    "bits",
    "categorical",
    "cauchy",
    "chisquare",
    "choice",
    "default_rng",
    "dirichlet",
    "exponential",
    "gamma",
    "gumbel",
    "integers",
    "laplace",
    "logistic",
    "lognormal",
    "multivariate_normal",
    "normal",
    "permutation",
    "poisson",
    "rand",
    "randint",
    "randn",
    "random",
    "seed",
    "standard_normal",
    "standard_t",
    "truncated_normal",
    "uniform",
]

seed = default_generator.seed
uniform = default_generator.uniform
normal = default_generator.normal
truncated_normal = default_generator.truncated_normal
lognormal = default_generator.lognormal
exponential = default_generator.exponential
gumbel = default_generator.gumbel
laplace = default_generator.laplace
logistic = default_generator.logistic
cauchy = default_generator.cauchy
gamma = default_generator.gamma
chisquare = default_generator.chisquare
standard_t = default_generator.standard_t
beta = default_generator.beta
dirichlet = default_generator.dirichlet
integers = default_generator.integers
bits = default_generator.bits
bernoulli = default_generator.bernoulli
poisson = default_generator.poisson
binomial = default_generator.binomial
categorical = default_generator.categorical
permutation = default_generator.permutation
choice = default_generator.choice
multivariate_normal = default_generator.multivariate_normal
