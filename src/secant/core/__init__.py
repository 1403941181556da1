"""Values, primitives, graphs, the registries and the contract of a back end."""
