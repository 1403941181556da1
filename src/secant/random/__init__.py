"""Random numbers. The functions are the methods of one default Generator."""

from secant.random.generator import Generator

__all__ = [
    "Generator",
    "bernoulli",
    "bits",
    "categorical",
    "cauchy",
    "choice",
    "exponential",
    "gumbel",
    "integers",
    "laplace",
    "logistic",
    "lognormal",
    "normal",
    "permutation",
    "seed",
    "uniform",
]

default_generator = Generator()

seed = default_generator.seed
uniform = default_generator.uniform
normal = default_generator.normal
lognormal = default_generator.lognormal
exponential = default_generator.exponential
gumbel = default_generator.gumbel
laplace = default_generator.laplace
logistic = default_generator.logistic
cauchy = default_generator.cauchy
integers = default_generator.integers
bits = default_generator.bits
bernoulli = default_generator.bernoulli
categorical = default_generator.categorical
permutation = default_generator.permutation
choice = default_generator.choice
