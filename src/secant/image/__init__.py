"""Images, as (batch, height, width, channels). The batch axis may be left out."""

from secant.image.color import *
from secant.image.detection import *
from secant.image.geometry import *
