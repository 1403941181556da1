"""Other frameworks' models. A reader gives a source graph, a table gives each op its meaning, and a Model runs both."""

from secant.interop.exporting import export as export
from secant.interop.loading import load as load
from secant.interop.model.model import Model as Model
from secant.interop.saving import save as save
from secant.interop.weight_files import load_weights as load_weights
